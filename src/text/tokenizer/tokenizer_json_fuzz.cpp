// Any tokenizer.json is refused, or gives a tokenizer that encodes and decodes without harm.
#include <cstdlib>

#include "support/fuzzer.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/unicode.h"

void keel::fuzz(std::string_view input) {
  const Tokenizer tokenizer = Tokenizer::parse(input, "input");
  Encoder encoder(tokenizer, 0);
  std::vector<TokenId> ids;
  encoder.encode(" Ab ab<s> a▁b  e\u0301 ﬁ 12 中😀 <x>\n", ids);
  encoder.encode(std::string(70, 'a') + std::string(300, 'b'), ids);
  for (const TokenId id : ids) {
    if (id < 0 || id >= tokenizer.size()) std::abort();
  }
  if (!bpe::is_valid_utf8(tokenizer.decode(ids, false))) std::abort();
}
