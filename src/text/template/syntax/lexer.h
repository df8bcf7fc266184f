// Cuts a template into text and the words of its tags, and applies whitespace control as Jinja does with
// trim_blocks and lstrip_blocks.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/template/values/value.h"

namespace keel::jinja {

// The marks that open and close a tag are signs too.
enum class TokenKind : uint8_t { kText, kName, kString, kNumber, kSign, kEnd };

struct Token {
  TokenKind kind;
  int line;
  std::string text;  // for a string, what it stands for
  Value number;
};

// Lines in `source` end with LF. The last token is kEnd.
std::vector<Token> tokenize(std::string_view source);

}  // namespace keel::jinja
