// The arithmetic that a device could do at best, for the share that training makes of it.
#pragma once

#include "run/device_request.h"

namespace keel {

// Dense FLOP a second by the maker's data sheet; 0 if that is not known.
double peak_flops(const DeviceFacts& device, Precision precision);

}  // namespace keel
