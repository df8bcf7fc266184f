#include "text/tokenizer/tokenizer.h"

#include <algorithm>

#include "text/tokenizer/tables.h"
#include "text/tokenizer/unicode.h"

namespace keel {
namespace {

void decode_id(const bpe::Tables& tables, TokenId id, bool skip_special, bpe::Decoder& decoder,
               std::string& text) {
  if (id < 0 || id >= tables.size || (skip_special && tables.is_skipped[id])) return;
  if (const auto added = tables.added_spellings.find(id); added != tables.added_spellings.end()) {
    decoder.add(added->second, text);
  } else if (tables.model.vocabulary.contains(id)) {
    decoder.add(tables.model.vocabulary.spelling(id), text);
  }
}

}  // namespace

int64_t Tokenizer::size() const { return tables_->size; }

const std::string& Tokenizer::hash() const { return tables_->hash; }

std::optional<TokenId> Tokenizer::find(std::string_view token) const {
  if (const auto added = tables_->added_ids.find(token); added != tables_->added_ids.end())
    return added->second < size() ? std::optional(added->second) : std::nullopt;
  const TokenId id = tables_->model.vocabulary.find(token);
  return id == bpe::kNoToken ? std::nullopt : std::optional(id);
}

std::string Tokenizer::spelling(TokenId id) const {
  const auto added = std::ranges::lower_bound(tables_->added, id, {}, &AddedToken::id);
  if (added != tables_->added.end() && added->id == id) return added->content;
  const bpe::Vocabulary& vocabulary = tables_->model.vocabulary;
  return vocabulary.contains(id) ? std::string(vocabulary.spelling(id)) : std::string();
}

std::span<const AddedToken> Tokenizer::added_tokens(bool with_rowless) const {
  const std::vector<AddedToken>& all = tables_->added;
  return {all.begin(), with_rowless ? all.end() : std::ranges::lower_bound(all, size(), {}, &AddedToken::id)};
}

std::string Tokenizer::decode(std::span<const TokenId> ids, bool skip_special) const {
  std::string text;
  bpe::Decoder decoder(tables_->decoder);
  for (const TokenId id : ids) decode_id(*tables_, id, skip_special, decoder, text);
  decoder.finish(text);
  return text;
}

struct StreamDecoder::State {
  std::shared_ptr<const bpe::Tables> tables;
  bpe::Decoder decoder;
  std::string held_context;  // the end of the context's text, which the decoder has yet to give

  std::string without_context(std::string text) {
    size_t shared = std::ranges::mismatch(text, held_context).in1 - text.begin();
    while (shared > 0 && bpe::is_continuation(text[shared])) --shared;
    held_context.erase(0, shared < text.size() ? std::string::npos : shared);
    return text.erase(0, shared);
  }
};

StreamDecoder::StreamDecoder(const Tokenizer& tokenizer, std::span<const TokenId> context)
    : state_(std::make_unique<State>(State{tokenizer.tables_, bpe::Decoder(tokenizer.tables_->decoder)})) {
  for (const TokenId id : context) add(id);
  bpe::Decoder(state_->decoder).finish(state_->held_context);
}

StreamDecoder::StreamDecoder(StreamDecoder&&) noexcept = default;
StreamDecoder::~StreamDecoder() = default;

std::string StreamDecoder::add(TokenId id) {
  std::string text;
  decode_id(*state_->tables, id, true, state_->decoder, text);
  return state_->without_context(std::move(text));
}

std::string StreamDecoder::finish() {
  std::string text;
  state_->decoder.finish(text);
  return state_->without_context(std::move(text));
}

}  // namespace keel
