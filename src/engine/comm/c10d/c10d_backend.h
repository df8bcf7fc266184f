// Groups on LibTorch's c10d::Backend, which is one interface to NCCL, RCCL, XCCL and Gloo. Each library has a
// file that only makes its c10d::Backend.
#pragma once

#include "engine/comm/connector.h"

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

namespace keel {

struct Membership {
  const std::vector<int64_t>& members;
  int64_t index;
  std::string name;  // that no other group has
  const JoinGroups& request;
  AddressBook& book;
};

// The supervisor finds hangs, and tells which rank is at fault. A library's own limit would only come
// between.
inline constexpr std::chrono::hours kLibraryTimeout(7 * 24);

std::unique_ptr<Backend> gloo_backend(const Membership& membership);
std::unique_ptr<Backend> vendor_backend(const Membership& membership, at::Device place);

// What those two are made of. The second returns once all members have connected.
c10::intrusive_ptr<c10d::Store> group_store(const Membership& membership);
std::unique_ptr<Backend> c10d_backend(c10::intrusive_ptr<c10d::Backend> library, at::Device place);

template <class ProcessGroup, class Options>
c10::intrusive_ptr<c10d::Backend> make_process_group(const Membership& membership,
                                                     c10::intrusive_ptr<Options> options) {
  options->timeout = kLibraryTimeout;
  options->group_name = membership.name;
  options->global_ranks_in_group.assign(membership.members.begin(), membership.members.end());
  return c10::make_intrusive<ProcessGroup>(group_store(membership), static_cast<int>(membership.index),
                                           static_cast<int>(membership.members.size()), std::move(options));
}

}  // namespace keel
