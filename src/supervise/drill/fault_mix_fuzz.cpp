// The value of --faults. It must be refused, or give weights that can be drawn from.
#include <cmath>

#include "supervise/drill/drill.h"
#include "support/fuzzer.h"

void keel::fuzz(std::string_view input) {
  for (const auto& [kind, weight] : parse_fault_mix(std::string(input))) {
    if (!std::isfinite(weight) || weight <= 0) fail("{} has the weight {}", kind, weight);
  }
}
