// Names that people spell in several ways, such as "Llama-3" and "llama_3".
#pragma once

#include <string>

#include "base/strings.h"

namespace keel {

// Its ASCII letters in lower case, and its digits.
inline std::string bare_name(std::string_view name) {
  std::string bare = lower_case(name);
  std::erase_if(bare, [](char c) { return (c < 'a' || c > 'z') && (c < '0' || c > '9'); });
  return bare;
}

}  // namespace keel
