// The transport of a build without MPI.
#include "base/error.h"
#include "engine/comm/transport.h"

namespace keel {

std::string transport_version() { return "none"; }

void open_transport(int64_t /*rank*/, int64_t /*ranks*/) { fail("this Keel was built without MPI"); }

void transfer(std::span<const Transfer> /*messages*/, int /*tag*/, bool /*unbuffered*/) {
  open_transport(0, 0);
}

}  // namespace keel
