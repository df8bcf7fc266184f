// Where the residual stream meets products that are split over the tensor group. With sequence parallelism
// each rank holds only its share of the stream's tokens; without, all of them.
#pragma once

#include "engine/comm/groups.h"

namespace keel {

// The result of a collective that may still be under way.
class [[nodiscard]] AsyncTensor {
 public:
  AsyncTensor() = default;
  // With `cut_by`, the result is this rank's share of `buffer`.
  AsyncTensor(Handle handle, Tensor buffer, const Group* cut_by = nullptr)
      : handle_(std::move(handle)), buffer_(std::move(buffer)), cut_by_(cut_by) {}

  // Gives it once.
  Tensor wait() {
    handle_.wait();
    Tensor buffer = std::move(buffer_);
    return cut_by_ == nullptr ? buffer : cut_by_->share(buffer).clone();
  }

 private:
  Handle handle_;
  Tensor buffer_;
  const Group* cut_by_ = nullptr;
};

class TensorParallel {
 public:
  explicit TensorParallel(const Groups& groups)
      : group_(groups.tensor), cuts_tokens_(groups.mesh.layout().sequence) {}

  const Group& group() const { return group_; }
  // Into how many shares the tokens are cut.
  int64_t cuts() const { return cuts_tokens_ ? group_.size() : 1; }
  // This rank's rows of something that has a row for every token.
  Tensor own_rows(const Tensor& all) const { return cuts_tokens_ ? group_.share(all) : all; }

  // From the stream to all tokens.
  AsyncTensor start_gather(Tensor rows) const {
    if (!cuts_tokens_) return {Handle(), std::move(rows)};
    const Tensor all = rows.new_empty({rows.size(0) * group_.size(), rows.size(1)});
    group_.share(all).copy_(rows);
    rows.reset();
    return {group_.all_gather({all}), all};
  }
  Tensor gather(Tensor rows) const { return start_gather(std::move(rows)).wait(); }

  // From each rank's term for all tokens, which is used up, to their sum in the stream.
  AsyncTensor start_reduce(const Tensor& terms) const {
    if (cuts_tokens_) return {group_.reduce_scatter({terms}), terms, &group_};
    return {group_.all_reduce({terms}), terms};
  }
  Tensor reduce(Tensor terms) const { return start_reduce(std::exchange(terms, {})).wait(); }

 private:
  const Group& group_;
  bool cuts_tokens_;
};

}  // namespace keel
