#include "engine/comm/group.h"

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
