// For a build without an accelerator's library.
#include "base/error.h"
#include "engine/comm/c10d/c10d_backend.h"

namespace keel {

std::unique_ptr<Backend> vendor_backend(const Membership& /*membership*/, at::Device place) {
  fail("this Keel has no collectives for {}", place.str());
}

}  // namespace keel
