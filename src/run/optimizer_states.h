// What an optimizer keeps of a parameter, by name. Each state has the parameter's shape, and checkpoints
// store whatever is named.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace keel {

// Is given a parameter's name, and whether it is a matrix.
using StateNames = std::function<std::vector<std::string>(const std::string&, bool)>;

inline constexpr const char* kFirstMoment = "moment1";
inline constexpr const char* kSecondMoment = "moment2";

inline std::vector<std::string> adamw_states(const std::string& /*parameter*/, bool /*is_matrix*/) {
  return {kFirstMoment, kSecondMoment};
}

}  // namespace keel
