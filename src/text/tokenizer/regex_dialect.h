// Patterns in tokenizer.json are written for Oniguruma, and PCRE2 reads some of the same signs differently.
#pragma once

#include <string>
#include <string_view>

namespace keel::bpe {

// The pattern that means the same to PCRE2 in its Unicode and multi-line modes. Refuses, by name, a construct
// that is not known to carry over.
std::string translate_regex(std::string_view source);

}  // namespace keel::bpe
