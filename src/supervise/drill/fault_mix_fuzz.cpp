// The value of --faults. It must be refused, or give weights that can be drawn from.
#include <cmath>

#include "base/error.h"
#include "supervise/drill/drill.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  for (const auto& [kind, weight] : keel::parse_fault_mix(std::string(data, data + size))) {
    if (!std::isfinite(weight) || weight <= 0) keel::fail("{} has the weight {}", kind, weight);
  }
  return 0;
} catch (const keel::InputError&) {
  return 0;
}
