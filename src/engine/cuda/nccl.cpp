// Groups on NCCL. Each has its own communicator and stream, so its calls overlap computation and each other.
//
// A call starts behind all that the computing stream has been given, and wait() puts that stream behind the
// call. Its Handle holds the tensors until then, so the allocator, which reuses memory in the order of the
// computing stream, needs no word of the others.
#include <c10/core/Event.h>
#include <c10/cuda/CUDAStream.h>
#include <nccl.h>

#include <deque>
#include <list>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "engine/cuda/cuda.h"
#include "run/heartbeat.h"

namespace keel {
namespace {

// The last error is the warning that NCCL logged, which names the peer or the adapter.
std::string explain(ncclResult_t result) {
  return fmt::format("NCCL failed: {}: {}", ncclGetErrorString(result), ncclGetLastError(nullptr));
}

void check(ncclResult_t result) {
  if (result != ncclSuccess) fail("{}", explain(result));
}

ncclDataType_t type_of(const Tensor& tensor) {
  if (tensor.scalar_type() == at::kBFloat16) return ncclBfloat16;
  if (tensor.scalar_type() == at::kFloat) return ncclFloat32;
  TORCH_CHECK(tensor.scalar_type() == at::kDouble);
  return ncclFloat64;
}

// What the watchdog knows of a communicator.
struct Watched {
  struct Flight {
    c10::Event ready{at::kCUDA}, done{at::kCUDA};
  };

  ncclComm_t communicator = nullptr;
  std::deque<std::shared_ptr<Flight>> flights;
};

// The computing thread may be waiting for a device that waits for a dead peer, so another thread polls for
// errors. It also tells the rank's parent when the device, as opposed to the host, is waiting for others.
class Watchdog {
 public:
  Watchdog()
      : thread_([this, device = c10::cuda::current_device()](const std::stop_token& stop) {
          watch(stop, device);
        }) {}

  Watched& add(ncclComm_t communicator) {
    const std::scoped_lock lock(mutex_);
    return watched_.emplace_back(Watched{communicator});
  }

  void follow(Watched& watched, std::shared_ptr<Watched::Flight> flight) {
    const std::scoped_lock lock(mutex_);
    watched.flights.push_back(std::move(flight));
  }

 private:
  void watch(const std::stop_token& stop, c10::DeviceIndex device) try {
    c10::cuda::set_device(device);
    std::optional<Waiting> waiting;
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(100))) {
      if (!look()) {
        waiting.reset();
      } else if (!waiting) {
        waiting.emplace();
      }
    }
  } catch (const std::exception& error) {
    exit_with_error(error.what());
  }

  // Whether the device has reached a call that has not ended.
  bool look() {
    const std::scoped_lock lock(mutex_);
    bool is_waiting = false;
    for (auto& [communicator, flights] : watched_) {
      ncclResult_t state = ncclSuccess;
      check(ncclCommGetAsyncError(communicator, &state));
      if (state != ncclInProgress) check(state);
      for (; !flights.empty() && flights.front()->done.query(); flights.pop_front()) note_progress();
      is_waiting = is_waiting || (!flights.empty() && flights.front()->ready.query());
    }
    return is_waiting;
  }

  std::mutex mutex_;
  std::list<Watched> watched_;
  std::jthread thread_;
};

class NcclBackend : public Backend {
 public:
  NcclBackend(ncclComm_t communicator, int64_t size, int64_t index, Watchdog& watchdog)
      : communicator_(communicator),
        size_(size),
        index_(index),
        watchdog_(watchdog),
        watched_(watchdog.add(communicator)) {}

  std::function<void()> start(const GroupCall& call) override {
    const auto flight = std::make_shared<Watched::Flight>();
    flight->ready.record(c10::cuda::getCurrentCUDAStream());
    flight->ready.block(stream_);
    {
      // The first call between two ranks connects them, and holds the host until both have come.
      const Waiting waiting;
      check(ncclGroupStart());
      for (size_t i = 0; i < call.tensors.size(); ++i) check(enqueue(call, i));
      check(ncclGroupEnd());
    }
    flight->done.record(stream_);
    watchdog_.follow(watched_, flight);
    return [flight] { flight->done.block(c10::cuda::getCurrentCUDAStream()); };
  }

 private:
  // NCCL works in place when a rank's share lies at its own offset within the whole.
  ncclResult_t enqueue(const GroupCall& call, size_t i) const {
    const Tensor& tensor = call.tensors[i];
    TORCH_CHECK(tensor.is_cuda());
    const ncclDataType_t type = type_of(tensor);
    const int64_t count = tensor.numel();
    auto* whole = static_cast<std::byte*>(tensor.data_ptr());
    if (count == 0) return ncclSuccess;
    if (call.kind == GroupCall::Kind::kAllReduce)
      return ncclAllReduce(whole, whole, count, type, ncclSum, communicator_, stream_);
    if (call.kind == GroupCall::Kind::kExchange) {
      const auto peer = static_cast<int>(call.routes[i].peer);
      return call.routes[i].is_send ? ncclSend(whole, count, type, peer, communicator_, stream_)
                                    : ncclRecv(whole, count, type, peer, communicator_, stream_);
    }
    TORCH_CHECK(count % size_ == 0);
    const int64_t each = count / size_;
    std::byte* share = whole + index_ * each * tensor.element_size();
    return call.kind == GroupCall::Kind::kAllGather
               ? ncclAllGather(share, whole, each, type, communicator_, stream_)
               : ncclReduceScatter(whole, share, each, type, ncclSum, communicator_, stream_);
  }

  ncclComm_t communicator_;
  int64_t size_, index_;
  Watchdog& watchdog_;
  Watched& watched_;
  // With priority, so that its few blocks are not queued behind a product's many.
  c10::cuda::CUDAStream stream_ = c10::cuda::getStreamFromPool(true);
};

// Communicators are never destroyed: that waits for peers, and a worker ends without unwinding.
class NcclConnector : public Connector {
 public:
  NcclConnector(const ncclUniqueId& id, int64_t rank, int64_t ranks) {
    check(ncclCommInitRank(&world_, static_cast<int>(ranks), id, static_cast<int>(rank)));
  }

  std::unique_ptr<Backend> connect(const std::vector<int64_t>& members, int64_t index) override {
    ncclComm_t communicator = nullptr;
    const int colour = members.empty() ? NCCL_SPLIT_NOCOLOR : static_cast<int>(members.front());
    check(ncclCommSplit(world_, colour, static_cast<int>(index), &communicator, nullptr));
    return members.empty()
               ? nullptr
               : std::make_unique<NcclBackend>(communicator, std::ssize(members), index, watchdog_);
  }

 private:
  ncclComm_t world_ = nullptr;
  Watchdog watchdog_;
};

}  // namespace

std::vector<uint8_t> new_nccl_id() {
  ncclUniqueId id{};
  check(ncclGetUniqueId(&id));
  return {std::begin(id.internal), std::end(id.internal)};
}

std::unique_ptr<Connector> nccl_connector(const std::vector<uint8_t>& id, int64_t rank, int64_t ranks) {
  ncclUniqueId unique{};
  TORCH_CHECK(id.size() == sizeof unique.internal);
  std::memcpy(unique.internal, id.data(), id.size());
  return std::make_unique<NcclConnector>(unique, rank, ranks);
}

}  // namespace keel
