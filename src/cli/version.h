// What `keel --version` says.
#pragma once

#include <string>

namespace keel {

// The release and its commit, then what the worker computes with on this machine.
std::string describe_build();

}  // namespace keel
