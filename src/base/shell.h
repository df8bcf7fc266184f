// Commands that are shown to a user, to be pasted into a shell.
#pragma once

#include <string>
#include <string_view>

namespace keel {

// `text` as one word that a POSIX shell leaves as it is.
inline std::string shell_word(std::string_view text) {
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return word + "'";
}

}  // namespace keel
