#include "core/data/vocabulary.h"

#include <charconv>

#include "core/base/console.h"
#include "core/base/error.h"

namespace keel {
namespace {

// Digits are an id, although most vocabularies also have tokens that are spelt so.
TokenId find_token(const Tokenizer& tokenizer, const std::string& text, const std::string& setting) {
  TokenId id = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, id);
  if (error == std::errc() && stop == end) {
    if (id >= 0 && id < tokenizer.size()) return id;
  } else if (const std::optional<TokenId> found = tokenizer.find(text)) {
    return *found;
  }
  refuse(
      "{} is \"{}\", which the vocabulary lacks; give a token as tokenizer.json spells it, or an id below {}",
      setting, text, tokenizer.size());
}

}  // namespace

Vocabulary load_vocabulary(const Path& model_folder, const std::optional<std::string>& eos,
                           const std::string& setting) {
  const Tokenizer tokenizer = Tokenizer::load(model_folder);
  std::vector<TokenId> ids = find_eos_ids(model_folder, tokenizer);
  if (eos) ids.push_back(find_token(tokenizer, *eos, setting));
  if (ids.empty()) {
    refuse(
        "{}: neither config.json nor tokenizer_config.json names the EOS token that ends a document; give it "
        "with {}",
        model_folder, setting);
  }
  if (eos && ids.back() != ids.front()) {
    warn("{} is not used: it serves only a model that names no EOS, and this one's is id {}", setting,
         ids.front());
  }
  return {.tokenizer = tokenizer, .eos = ids.front(), .size = tokenizer.size()};
}

}  // namespace keel
