#include "data/vocabulary.h"

#include <algorithm>
#include <charconv>

#include "base/encoding.h"
#include "base/error.h"
#include "text/tokenizer/eos_ids.h"
#include "text/tokenizer/tables.h"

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

TokenId own_eos(const Path& folder, const Tokenizer& tokenizer, const std::string& setting) {
  const std::vector<TokenId> ids = find_eos_ids(folder, tokenizer);
  if (ids.empty()) {
    refuse(
        "{}: neither config.json nor tokenizer_config.json names the EOS token that ends a document; give it "
        "with {}",
        folder, setting);
  }
  // Only config.json can have named an id that is not an added token, so nothing confirms it.
  const TokenId eos = ids.front();
  const std::span<const AddedToken> added = tokenizer.added_tokens();
  const auto likely = std::ranges::find_if(
      added, [&](const AddedToken& token) { return is_spelt_like_an_end(tokenizer, token.id); });
  if (likely != added.end() && std::ranges::count(added, eos, &AddedToken::id) == 0 &&
      !is_spelt_like_an_end(tokenizer, eos)) {
    refuse(
        "{}: eos_token_id = {} is the ordinary token {}, and the tokenizer has {} with the id {}; correct "
        "it, or give the token that ends a document with {}",
        folder / "config.json", eos, quote(tokenizer.spelling(eos)), quote(likely->content), likely->id,
        setting);
  }
  return eos;
}

}  // namespace

DataTokenizer load_vocabulary(const Path& model_folder, const std::optional<std::string>& eos,
                              const std::string& setting) {
  const Tokenizer tokenizer = Tokenizer::load(model_folder);
  return {.tokenizer = tokenizer,
          .eos = eos ? find_token(tokenizer, *eos, setting) : own_eos(model_folder, tokenizer, setting),
          .size = tokenizer.size(),
          .bos_ids = tokenizer.tables().ids_before};
}

}  // namespace keel
