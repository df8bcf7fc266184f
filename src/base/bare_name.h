// Names that people spell in several ways, such as "Llama-3" and "llama_3".
#pragma once

#include <string>

#include "base/strings.h"

namespace keel {

// Its ASCII letters in lower case, and its digits. A table's header may be in any script, so `keep_non_ascii`
// also keeps the other bytes, but for those of a no-break space.
inline std::string bare_name(std::string_view name, bool keep_non_ascii = false) {
  std::string bare = lower_case(name);
  std::erase_if(bare, [&](unsigned char c) {
    if (keep_non_ascii && c >= 0x80) return c == 0xC2 || c == 0xA0;
    return (c < 'a' || c > 'z') && (c < '0' || c > '9');
  });
  return bare;
}

}  // namespace keel
