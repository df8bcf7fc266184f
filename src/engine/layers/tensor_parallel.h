// Where the residual stream meets products that are split over the tensor group. With sequence parallelism
// each rank holds only its share of the stream's tokens; without, all of them.
//
// The tokens travel in a few pieces, so that a product works on one while the next is on its way. Each piece
// is shared out by itself, and so a rank's rows are its share of one piece after another.
#pragma once

#include "engine/comm/groups.h"

namespace keel {

// The result of collectives that may still be under way, one for each piece of its rows.
class [[nodiscard]] AsyncTensor {
 public:
  AsyncTensor() = default;
  AsyncTensor(Handle handle, Tensor buffer);

  // Whose rows may not be there yet.
  const Tensor& buffer() const { return buffer_; }
  // Calls `visit` as each piece of the buffer comes.
  void for_each_piece(const std::function<void(Range)>& visit);
  const Tensor& whole_buffer();
  // Gives the result once.
  Tensor wait();

 private:
  friend class TensorParallel;
  Tensor buffer_;
  std::vector<std::pair<Range, Handle>> pieces_;
  const Group* cut_by_ = nullptr;  // if the result is only this rank's rows of the buffer
};

class TensorParallel {
 public:
  explicit TensorParallel(const Groups& groups) : groups_(groups) {}

  const Group& group() const { return groups_.tensor; }
  // Into how many shares the tokens are cut.
  int64_t cuts() const { return groups_.mesh.layout().sequence ? group().size() : 1; }
  // This rank's rows of something that has a row for every token.
  Tensor own_rows(const Tensor& all) const;

  // From the stream to all tokens.
  AsyncTensor start_gather(Tensor rows) const;
  Tensor gather(Tensor rows) const { return start_gather(std::move(rows)).wait(); }

  // From each rank's term for all tokens, which is used up, to their sum in the stream. If `compute` is
  // given, it is called to fill each piece of the terms.
  AsyncTensor start_reduce(Tensor terms, const std::function<void(Range)>& compute = {}) const;
  Tensor reduce(Tensor terms) const { return start_reduce(std::move(terms)).wait(); }

 private:
  std::vector<Range> pieces(int64_t rows) const;

  const Groups& groups_;
};

// Undefined if `x` is.
inline Tensor rows_of(const Tensor& x, Range rows) {
  return x.defined() ? x.narrow(0, rows.first, rows.count) : x;
}

}  // namespace keel
