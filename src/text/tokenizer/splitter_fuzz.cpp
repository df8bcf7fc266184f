// The written-out splitters against PCRE2.
#include <cstdlib>
#include <string>

#include "text/tokenizer/splitter_check.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace bpe = keel::bpe;
  std::string text(reinterpret_cast<const char*>(data), size);
  if (!bpe::is_valid_utf8(text)) {
    // Most inputs are not text, and pick characters instead.
    text.clear();
    for (const uint8_t byte : std::span(data, size))
      text += bpe::kTellingCharacters[byte % bpe::kTellingCharacters.size()];
  }
  // With no spare byte after it, so that the sanitizer sees a read past the end.
  const std::vector<char> exact(text.begin(), text.end());
  const std::string_view view(exact.data(), exact.size());
  for (const bpe::SplitterMeaning& meaning : bpe::splitter_meanings()) {
    if (bpe::words_by_splitter(meaning.splitter, view) != meaning.words(view)) std::abort();
  }
  return 0;
}
