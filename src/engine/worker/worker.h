// One rank. It answers its supervisor's requests, one at a time.
#pragma once

#include "run/channel.h"

namespace keel {

// Ends the process when the supervisor hangs up.
[[noreturn]] void serve_supervisor(Channel supervisor);

}  // namespace keel
