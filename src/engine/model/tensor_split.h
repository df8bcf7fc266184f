// Where the residual stream meets products that are split over the tensor group. With sequence parallelism
// each rank holds only its share of the stream's tokens; without, all of them.
#pragma once

#include "engine/comm/groups.h"

namespace keel {

class TensorSplit {
 public:
  explicit TensorSplit(const Groups& groups)
      : group_(groups.tensor), cuts_tokens_(groups.mesh.parallel().sequence) {}

  const Group& group() const { return group_; }
  // Into how many shares the tokens are cut.
  int64_t cuts() const { return cuts_tokens_ ? group_.size() : 1; }
  // This rank's rows of something that has a row for every token.
  Tensor own_rows(const Tensor& all) const { return cuts_tokens_ ? group_.share(all) : all; }

  // From the stream to all tokens.
  Tensor gather(Tensor rows) const {
    if (!cuts_tokens_) return rows;
    Tensor all = rows.new_empty({rows.size(0) * group_.size(), rows.size(1)});
    group_.share(all).copy_(rows);
    group_.all_gather({all}).wait();
    return all;
  }

  // From each rank's term for all tokens, which is used up, to their sum in the stream.
  Tensor reduce(Tensor terms) const {
    (cuts_tokens_ ? group_.reduce_scatter({terms}) : group_.all_reduce({terms})).wait();
    return cuts_tokens_ ? group_.share(terms).clone() : std::move(terms);
  }

 private:
  const Group& group_;
  bool cuts_tokens_;
};

}  // namespace keel
