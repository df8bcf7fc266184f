// An accelerator runs behind its host, so the host's own waits do not tell which rank holds up the others.
#pragma once

#include <c10/core/Device.h>

#include <functional>

namespace keel {

// `wait` puts the device's computing stream behind a collective. For as long as the device stands there, the
// rank's parent sees the rank as waiting.
void watch_device_wait(c10::Device place, const std::function<void()>& wait);

}  // namespace keel
