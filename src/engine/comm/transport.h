// Bytes between ranks. It is all that Keel takes from MPI.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace keel {

struct Transfer {
  std::span<std::byte> bytes;
  int64_t rank;
  bool is_send;
};

// For people: "Open MPI v5.0.8", or "none".
std::string transport_version();
// Joins the ranks that were launched together. Fails unless this is number `rank` of `ranks`.
void open_transport(int64_t rank, int64_t ranks);
// Returns when all have been sent or received. Between two ranks, messages of one `tag` are matched in order.
// With `unbuffered`, a send lasts until its receiver has turned up. Safe from several threads, with a tag
// each.
void transfer(std::span<const Transfer> messages, int tag, bool unbuffered);

}  // namespace keel
