// Declares Json without the cost of its definition.
#pragma once

#include <nlohmann/json_fwd.hpp>

namespace keel {
using Json = nlohmann::ordered_json;
}  // namespace keel
