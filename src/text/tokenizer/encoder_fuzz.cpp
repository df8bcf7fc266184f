// Any text comes back from its ids, whatever the cache holds, and any ids give valid text, streamed or not.
#include <cstdlib>

#include "text/tokenizer/sample_tokenizers.h"
#include "text/tokenizer/tokenizer.h"

namespace keel {
namespace {

void require(bool holds) {
  if (!holds) std::abort();
}

struct Subject {
  explicit Subject(const std::string& json)
      : tokenizer(Tokenizer::parse(json, "sample")), used(tokenizer, 0) {}

  void check_text(std::string_view text) {
    std::vector<TokenId> ids;
    used.encode(text, ids);
    std::vector<TokenId> fresh_ids;
    Encoder(tokenizer, 0).encode(text, fresh_ids);
    require(ids == fresh_ids);
    // Special tokens and the metaspace character are the two things that do not come back.
    const bool plain = text.find('<') == std::string_view::npos && text.find("▁") == std::string_view::npos;
    require(!plain || tokenizer.decode(ids) == text);
  }

  void check_ids(std::span<const uint8_t> bytes) const {
    std::vector<TokenId> ids;
    for (const uint8_t byte : bytes) ids.push_back(byte < 16 ? 250 + byte : byte);
    StreamDecoder stream(tokenizer, {});
    std::string text;
    for (const TokenId id : ids) {
      const std::string part = stream.add(id);
      require(bpe::is_valid_utf8(part));
      text += part;
    }
    require(text + stream.finish() == tokenizer.decode(ids));
  }

  Tokenizer tokenizer;
  Encoder used;  // with the smallest cache, kept from input to input
};

}  // namespace
}  // namespace keel

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static std::array subjects = {keel::Subject(keel::bpe::byte_level_sample()),
                                keel::Subject(keel::bpe::byte_fallback_sample())};
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  for (keel::Subject& subject : subjects) {
    subject.check_ids({data, size});
    subject.check_text(keel::bpe::is_valid_utf8(text)
                           ? text
                           : subjects[0].tokenizer.decode(std::vector<keel::TokenId>(data, data + size)));
  }
  return 0;
}
