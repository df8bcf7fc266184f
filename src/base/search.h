// What a search in a string gives when it finds nothing.
#pragma once

#include <string_view>

namespace keel {

inline constexpr size_t kNone = std::string_view::npos;

}  // namespace keel
