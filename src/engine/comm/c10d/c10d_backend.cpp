#include "engine/comm/c10d/c10d_backend.h"

#include <ATen/ops/zeros.h>

#include <map>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "base/error.h"
#include "engine/comm/c10d/device_waits.h"
#include "run/heartbeat.h"

namespace keel {
namespace {

using Works = std::vector<c10::intrusive_ptr<c10d::Work>>;

// PyTorch 2.16 has new names for these two, and deprecates the old.
template <class Library>
auto gather_each(Library& library, std::vector<Tensor>& wholes, std::vector<Tensor>& shares) {
  if constexpr (requires { &Library::all_gather_single_coalesced; }) {
    return library.all_gather_single_coalesced(wholes, shares);
  } else {
    return library.allgather_into_tensor_coalesced(wholes, shares);
  }
}

template <class Library>
auto scatter_each(Library& library, std::vector<Tensor>& shares, std::vector<Tensor>& wholes) {
  if constexpr (requires { &Library::reduce_scatter_single_coalesced; }) {
    return library.reduce_scatter_single_coalesced(shares, wholes);
  } else {
    return library.reduce_scatter_tensor_coalesced(shares, wholes);
  }
}

// The libraries connect by a store's set, wait and get. The rest serves their watchdogs, which are told of no
// failure: that is the supervisor's work.
class SupervisorStore : public c10d::Store {
 public:
  SupervisorStore(std::string prefix, AddressBook& book) : prefix_(std::move(prefix)), book_(book) {}

  c10::intrusive_ptr<Store> clone() override { return c10::make_intrusive<SupervisorStore>(prefix_, book_); }
  void set(const std::string& key, const std::vector<uint8_t>& value) override {
    book_.publish({prefix_ + key, value});
  }
  std::vector<uint8_t> get(const std::string& key) override { return book_.look_up(prefix_ + key); }
  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) get(key);
  }
  void wait(const std::vector<std::string>& keys, const std::chrono::milliseconds& /*timeout*/) override {
    wait(keys);
  }
  bool check(const std::vector<std::string>& /*keys*/) override { return false; }
  bool deleteKey(const std::string& /*key*/) override { return false; }
  int64_t add(const std::string& key, int64_t /*value*/) override { refuse_counting(key); }
  int64_t getNumKeys() override { refuse_counting("its keys"); }

 private:
  [[noreturn]] static void refuse_counting(const std::string& what) {
    fail("c10d wants to count {} in its store, which Keel's cannot; unset any TORCH_NCCL_ variables", what);
  }

  std::string prefix_;
  AddressBook& book_;
};

class C10dBackend : public Backend {
 public:
  // The library's group is never destroyed: that waits for peers, who may be dead.
  C10dBackend(c10::intrusive_ptr<c10d::Backend> library, at::Device place)
      : library_(*library.release()), place_(place) {}

  std::function<void()> start(const GroupCall& call) override {
    // The first call between two ranks connects them, and holds the host until both have come.
    const Waiting connecting;
    const auto works =
        std::make_shared<Works>(call.kind == GroupCall::Kind::kExchange ? exchange(call) : collect(call));
    const auto wait = [works] {
      for (const auto& work : std::exchange(*works, {})) work->wait();
    };
    // Gloo scatters from a copy of the whole, which lasts until it is waited for.
    if (place_.is_cpu() && call.kind == GroupCall::Kind::kReduceScatter)
      std::exchange(await_last_scatter_, wait)();
    return [this, wait] {
      const Waiting waiting;
      place_.is_cpu() ? wait() : watch_device_wait(place_, wait);
    };
  }

 private:
  // One call takes tensors of one type. It works in place, as a rank's share lies at its own offset.
  Works collect(const GroupCall& call) const {
    std::map<at::ScalarType, std::vector<Tensor>> by_type;
    for (const Tensor& tensor : call.tensors) {
      if (tensor.numel() > 0) by_type[tensor.scalar_type()].push_back(tensor.view(-1));
    }
    Works works;
    for (auto& [type, wholes] : by_type) {
      if (call.kind == GroupCall::Kind::kAllReduce) {
        works.push_back(library_.allreduce_coalesced(wholes));
        continue;
      }
      std::vector<Tensor> shares;
      for (const Tensor& whole : wholes)
        shares.push_back(whole.view({library_.getSize(), -1})[library_.getRank()]);
      works.push_back(call.kind == GroupCall::Kind::kAllGather ? gather_each(library_, wholes, shares)
                                                               : scatter_each(library_, shares, wholes));
    }
    return works;
  }

  // On a device, messages that were not started as one would wait for each other. Gloo's never do.
  Works exchange(const GroupCall& call) const {
    Works works;
    if (!place_.is_cpu()) library_.startCoalescing();
    for (size_t i = 0; i < call.tensors.size(); ++i) {
      std::vector one = {call.tensors[i]};
      const auto peer = static_cast<int>(call.routes[i].peer);
      works.push_back(call.routes[i].is_send ? library_.send(one, peer, 0) : library_.recv(one, peer, 0));
    }
    return place_.is_cpu() ? works : Works{library_.endCoalescing()};
  }

  c10d::Backend& library_;
  at::Device place_;
  std::function<void()> await_last_scatter_ = [] {};
};

}  // namespace

c10::intrusive_ptr<c10d::Store> group_store(const Membership& membership) {
  return c10::make_intrusive<SupervisorStore>(membership.name + "/", membership.book);
}

std::unique_ptr<Backend> c10d_backend(c10::intrusive_ptr<c10d::Backend> library, at::Device place) {
  if (!place.is_cpu()) library->setBoundDeviceId(place);
  auto backend = std::make_unique<C10dBackend>(std::move(library), place);
  // A library connects in its first call, which all members must make. An exchange may be between two.
  const GroupCall first{GroupCall::Kind::kAllReduce,
                        {at::zeros({1}, at::TensorOptions(place).dtype(at::kFloat))}};
  backend->start(first)();
  return backend;
}

}  // namespace keel
