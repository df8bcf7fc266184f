// Any tokenizer.json is refused, or gives a tokenizer that encodes and decodes without harm.
#include <cstdlib>

#include "base/error.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/unicode.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  const keel::Tokenizer tokenizer =
      keel::Tokenizer::parse({reinterpret_cast<const char*>(data), size}, "input");
  keel::Encoder encoder(tokenizer, 0);
  std::vector<keel::TokenId> ids;
  encoder.encode(" Ab ab<s> a▁b  e\u0301 ﬁ 12 中😀 <x>\n", ids);
  encoder.encode(std::string(70, 'a') + std::string(300, 'b'), ids);
  for (const keel::TokenId id : ids) {
    if (id < 0 || id >= tokenizer.size()) std::abort();
  }
  if (!keel::bpe::is_valid_utf8(tokenizer.decode(ids, false))) std::abort();
  return 0;
} catch (const keel::InputError&) {
  return 0;
}
