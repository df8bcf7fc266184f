// A text's way through the pipeline.
#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "base/system.h"
#include "text/tokenizer/tables.h"
#include "text/tokenizer/unicode.h"
#include "text/tokenizer/word_encoder.h"

namespace keel {
namespace {

constexpr size_t kLargeTextBytes = size_t{1} << 20;

[[noreturn]] void refuse_rowless(const bpe::Tables& tables, TokenId id) {
  refuse(
      "the token {:?}, which the model's tokenizer files add, has the id {}, beyond the "
      "embedding's rows (vocab_size in config.json); list it in model.add_tokens to give it one, or remove "
      "it from those files",
      std::ranges::find(tables.added, id, &AddedToken::id)->content, id);
}

}  // namespace

struct Encoder::State {
  State(std::shared_ptr<const bpe::Tables> shared, size_t cache_bytes)
      : tables(std::move(shared)), pre_tokenizer(tables->pre_tokenizer), words(tables->model, cache_bytes) {}

  // How much of `raw` it takes to give so many bytes once normalized.
  size_t before_normalizing(std::string_view raw, size_t bytes) const {
    if (tables->normalizer.empty()) return bytes;
    std::array<std::string, 2> scratch;
    const auto whole_characters = [&](size_t end) {
      while (end < raw.size() && bpe::is_continuation(raw[end])) ++end;
      return raw.substr(0, end);
    };
    const auto is_short = [&](size_t end) {
      return bpe::normalize(tables->normalizer, {whole_characters(end)}, scratch).text.size() < bytes;
    };
    const auto ends = std::views::iota(size_t{0}, raw.size());
    return whole_characters(std::ranges::partition_point(ends, is_short) - ends.begin()).size();
  }

  // `start` is in what the token was looked for in: the document, or `raw`, a part of it, once normalized.
  bool is_text(const AddedToken& token, size_t start, std::string_view raw) {
    if (!std::ranges::binary_search(as_text->ids, token.id)) return false;
    if (!as_text->where.empty()) {
      size_t end = start + token.content.size();
      if (token.normalized) {
        start = before_normalizing(raw, start);
        end = before_normalizing(raw, end);
      }
      const auto where = std::string_view(as_text->where).substr(raw.data() - document_start, raw.size());
      if (where.substr(start, end - start).find(char{1}) == std::string_view::npos) return false;
    }
    if (!first_as_text) first_as_text = token.id;
    return true;
  }

  void encode(bpe::Piece document, std::vector<TokenId>& ids) {
    const auto is_text_in = [this](const bpe::Piece& raw) {
      return [this, &raw](const AddedToken& token, size_t start) { return is_text(token, start, raw.text); };
    };
    const auto take_token = [&](const AddedToken& token) {
      if (token.id >= tables->size) refuse_rowless(*tables, token.id);
      words.flush(ids);
      ids.push_back(token.id);
      if (token.special) ++counts.special_token_strings;
    };
    const auto take_words = [&](std::string_view text) {
      const bool is_crossed = std::ranges::any_of(tables->crossing, [&](const std::string& token) {
        return text.find(token) != std::string_view::npos;
      });
      words.add(text, is_crossed ? bpe::Splitter::kNone : tables->splitter, ids);
    };
    const auto take_normalized = [&](bpe::Piece piece) { pre_tokenizer.run(piece, take_words); };
    const auto take_raw = [&](bpe::Piece piece) {
      tables->normalized_tokens.split(bpe::normalize(tables->normalizer, piece, buffers), take_normalized,
                                      take_token, is_text_in(piece));
    };
    // Words are left over if the text before was refused.
    words.discard();
    document_start = document.text.data();
    tables->raw_tokens.split(document, take_raw, take_token, is_text_in(document));
    words.flush(ids);
    counts.unencodable_bytes = words.unencodable_bytes();
  }

  void encode_between(std::span<const TokenId> before, std::string_view text, std::span<const TokenId> after,
                      std::vector<TokenId>& ids, const TokensAsText& wanted_as_text) {
    as_text = &wanted_as_text;
    first_as_text.reset();
    if (!bpe::is_valid_utf8(text)) refuse("the text to encode is not valid UTF-8; convert it to UTF-8");
    const bool large = text.size() >= kLargeTextBytes;
    // Room that is never touched costs nothing, while growing would hold two copies at once.
    if (large && ids.size() < text.size()) ids.reserve(ids.size() + text.size() + text.size() / 8);
    ids.insert(ids.end(), before.begin(), before.end());
    if (!text.empty()) encode({text, tables->marks_opening ? bpe::character_at(text, 0).bytes : 0}, ids);
    ids.insert(ids.end(), after.begin(), after.end());
    if (large) {
      for (std::string& buffer : buffers) std::string().swap(buffer);
      pre_tokenizer = bpe::PreTokenizer(tables->pre_tokenizer);
    }
  }

  std::shared_ptr<const bpe::Tables> tables;
  std::array<std::string, 2> buffers;
  bpe::PreTokenizer pre_tokenizer;
  bpe::WordEncoder words;
  EncodingCounts counts;

  // Of the text that is being encoded.
  const char* document_start = nullptr;
  const TokensAsText* as_text = nullptr;
  std::optional<TokenId> first_as_text;
};

size_t Encoder::cache_share(int64_t threads) {
  return std::max((size_t{128} << 20) / static_cast<size_t>(threads), size_t{1} << 20);
}

Encoder::Encoder(const Tokenizer& tokenizer) : Encoder(tokenizer, cache_share(available_processors())) {}
Encoder::Encoder(const Tokenizer& tokenizer, size_t cache_bytes)
    : state_(std::make_unique<State>(tokenizer.tables_, cache_bytes)) {}
Encoder::Encoder(Encoder&&) noexcept = default;
Encoder::~Encoder() = default;

std::optional<TokenId> Encoder::encode(std::string_view text, std::vector<TokenId>& ids,
                                       const TokensAsText& as_text) {
  const bpe::Tables& tables = *state_->tables;
  state_->encode_between(tables.ids_before, text, tables.ids_after, ids, as_text);
  return state_->first_as_text;
}

void Encoder::encode_bare(std::string_view text, std::vector<TokenId>& ids, const TokensAsText& as_text) {
  state_->encode_between({}, text, {}, ids, as_text);
}

std::vector<TokenId> Encoder::find_added_tokens(std::string_view text) {
  const bpe::Tables& tables = *state_->tables;
  std::vector<TokenId> ids;
  const auto take_token = [&](const AddedToken& token) { ids.push_back(token.id); };
  const auto take_raw = [&](bpe::Piece piece) {
    if (tables.normalized_tokens.empty()) return;
    tables.normalized_tokens.split(
        bpe::normalize(tables.normalizer, piece, state_->buffers), [](bpe::Piece) {}, take_token);
  };
  tables.raw_tokens.split({text}, take_raw, take_token);
  return ids;
}

const EncodingCounts& Encoder::counts() const { return state_->counts; }

}  // namespace keel
