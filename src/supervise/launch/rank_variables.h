// The settings of NCCL and of the devices' libraries, which every rank needs and no launcher reliably carries
// to other hosts. They travel over each rank's connection, and so appear on no command line.
#pragma once

#include "base/json_fwd.h"

namespace keel {

// In the supervisor: a message with them, and with its umask.
Json variables_for_ranks();
// In a rank, before its worker starts.
void adopt_variables(const Json& message);

}  // namespace keel
