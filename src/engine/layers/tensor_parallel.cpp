#include "engine/layers/tensor_parallel.h"

#include <ATen/ops/cat.h>

namespace keel {

AsyncTensor::AsyncTensor(Handle handle, Tensor buffer) : buffer_(std::move(buffer)) {
  pieces_.emplace_back(Range{0, buffer_.size(0)}, std::move(handle));
}

void AsyncTensor::for_each_piece(const std::function<void(Range)>& visit) {
  for (auto& [rows, handle] : pieces_) {
    handle.wait();
    visit(rows);
  }
}

const Tensor& AsyncTensor::whole_buffer() {
  for (auto& [rows, handle] : pieces_) handle.wait();
  return buffer_;
}

Tensor AsyncTensor::wait() {
  whole_buffer();
  Tensor buffer = std::move(buffer_);
  if (cut_by_ == nullptr) return buffer;
  std::vector<Tensor> shares;
  for (const auto& [rows, handle] : pieces_) shares.push_back(cut_by_->share(rows_of(buffer, rows)));
  return at::cat(shares);
}

std::vector<Range> TensorParallel::pieces(int64_t rows) const {
  const int64_t count =
      group().size() == 1 ? 1 : std::min(tensor_pieces(rows, groups_.piece_rows), rows / cuts());
  std::vector<Range> ranges;
  for (int64_t i = 0; i < count; ++i) {
    const Range own = even_share(rows / cuts(), count, i);
    ranges.push_back({own.first * cuts(), own.count * cuts()});
  }
  return ranges;
}

Tensor TensorParallel::own_rows(const Tensor& all) const {
  if (cuts() == 1) return all;
  std::vector<Tensor> shares;
  for (const Range piece : pieces(all.size(0))) shares.push_back(group().share(rows_of(all, piece)));
  return shares.size() == 1 ? shares.front() : at::cat(shares);
}

AsyncTensor TensorParallel::start_gather(Tensor rows) const {
  if (cuts() == 1) return {Handle(), std::move(rows)};
  AsyncTensor all;
  all.buffer_ = rows.new_empty({rows.size(0) * cuts(), rows.size(1)});
  for (const Range piece : pieces(all.buffer_.size(0))) {
    const Tensor some = rows_of(all.buffer_, piece);
    group().share(some).copy_(rows_of(rows, {piece.first / cuts(), piece.count / cuts()}));
    all.pieces_.emplace_back(piece, group().all_gather({some}));
  }
  rows.reset();
  return all;
}

AsyncTensor TensorParallel::start_reduce(Tensor terms, const std::function<void(Range)>& compute) const {
  AsyncTensor sum;
  sum.buffer_ = std::move(terms);
  if (cuts() > 1) sum.cut_by_ = &group();
  for (const Range piece : pieces(sum.buffer_.size(0))) {
    if (compute) compute(piece);
    const Tensor some = rows_of(sum.buffer_, piece);
    sum.pieces_.emplace_back(piece, cuts() > 1 ? group().reduce_scatter({some}) : group().all_reduce({some}));
  }
  return sum;
}

}  // namespace keel
