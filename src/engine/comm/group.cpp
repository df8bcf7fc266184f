#include "engine/comm/group.h"

#include <ATen/ops/cat.h>

#include <numeric>

#include "base/units.h"

namespace keel {

Handle& Handle::operator=(Handle&& other) noexcept {
  std::swap(flight_, other.flight_);
  return *this;
}

// A call is dropped only after an error, when its peers may never answer. The back end may still write to the
// tensors, so they are left to the end of the process.
Handle::~Handle() { [[maybe_unused]] const Flight* abandoned = flight_.release(); }

void Handle::wait() {
  if (!flight_) return;
  const StepTimer::Span span(flight_->timer, flight_->reason);
  flight_->finish();
  flight_.reset();
}

Group::Group(int64_t size, int64_t index, std::unique_ptr<Backend> backend, StepTimer& timer, Wait reason)
    : size_(size), index_(index), backend_(std::move(backend)), timer_(&timer), reason_(reason) {}

Tensor Group::share(const Tensor& whole) const {
  TORCH_CHECK(whole.size(0) % size_ == 0);
  const int64_t rows = whole.size(0) / size_;
  return whole.narrow(0, index_ * rows, rows);
}

Handle Group::all_reduce(std::vector<Tensor> tensors) const {
  return start({GroupCall::Kind::kAllReduce, std::move(tensors)});
}

void Group::sum_in_order(const std::vector<Tensor>& tensors) const {
  if (size_ <= 2) return all_reduce(tensors).wait();
  // In rounds, to take little memory.
  constexpr int64_t kRoundNumbers = int64_t{1} << 22;
  std::vector<Tensor> round;
  std::vector<int64_t> sizes;
  const auto finish_round = [&] {
    const int64_t count = std::reduce(sizes.begin(), sizes.end());
    const int64_t each = ceil_div(count, size_);
    round.push_back(round[0].new_zeros({each * size_ - count}));
    const Tensor flat = at::cat(round);
    const Tensor terms = flat.new_empty({size_, each});
    const std::vector<int64_t> shares(size_, each);
    all_to_all(terms.view(-1), flat, shares, shares).wait();
    const Tensor sum = share(flat).copy_(terms[0]);
    for (int64_t member = 1; member < size_; ++member) sum.add_(terms[member]);
    all_gather({flat}).wait();
    for (size_t i = 0; const Tensor& summed : flat.narrow(0, 0, count).split_with_sizes(sizes))
      round[i++].copy_(summed);
    round.clear();
    sizes.clear();
  };
  for (int64_t filled = 0; const Tensor& tensor : tensors) {
    for (const Tensor& piece : tensor.split(kRoundNumbers)) {
      round.push_back(piece);
      filled += sizes.emplace_back(piece.numel());
      if (filled < kRoundNumbers) continue;
      finish_round();
      filled = 0;
    }
  }
  if (!round.empty()) finish_round();
}

Handle Group::reduce_scatter(std::vector<Tensor> tensors) const {
  return start({GroupCall::Kind::kReduceScatter, std::move(tensors)});
}

Handle Group::all_gather(std::vector<Tensor> tensors) const {
  return start({GroupCall::Kind::kAllGather, std::move(tensors)});
}

// NCCL too makes it of sends and receives in one call, so every back end has it.
Handle Group::all_to_all(const Tensor& output, const Tensor& input, const std::vector<int64_t>& output_rows,
                         const std::vector<int64_t>& input_rows) const {
  TORCH_CHECK(std::ssize(output_rows) == size_ && std::ssize(input_rows) == size_ &&
              output_rows[index_] == input_rows[index_]);
  const std::vector<Tensor> outputs = output.split_with_sizes(output_rows);
  const std::vector<Tensor> inputs = input.split_with_sizes(input_rows);
  GroupCall call{GroupCall::Kind::kExchange};
  for (int64_t peer = 0; peer < size_; ++peer) {
    for (const bool is_send : {true, false}) {
      const Tensor& rows = is_send ? inputs[peer] : outputs[peer];
      if (peer == index_ || rows.numel() == 0) continue;
      call.tensors.push_back(rows);
      call.routes.push_back({peer, is_send});
    }
  }
  Handle handle = start(std::move(call));
  outputs[index_].copy_(inputs[index_]);
  return handle;
}

Handle Group::exchange(std::vector<Tensor> tensors, std::vector<GroupCall::Route> routes) const {
  return start({GroupCall::Kind::kExchange, std::move(tensors), std::move(routes)});
}

Handle Group::start(GroupCall call) const {
  Handle handle;
  if (size_ == 1 || call.tensors.empty()) return handle;
  for (const Tensor& tensor : call.tensors) TORCH_CHECK(tensor.is_contiguous());
  const StepTimer::Span span(*timer_, reason_);
  std::function<void()> finish = backend_->start(call);
  handle.flight_ =
      std::make_unique<Handle::Flight>(Handle::Flight{std::move(call), std::move(finish), *timer_, reason_});
  return handle;
}

}  // namespace keel
