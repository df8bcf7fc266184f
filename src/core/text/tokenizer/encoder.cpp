// A text's way through the pipeline.
#include "core/base/error.h"
#include "core/base/system.h"
#include "core/text/tokenizer/tables.h"
#include "core/text/tokenizer/unicode.h"
#include "core/text/tokenizer/word_encoder.h"

namespace keel {
namespace {

constexpr size_t kLargeTextBytes = size_t{1} << 20;

}  // namespace

struct Encoder::State {
  State(std::shared_ptr<const bpe::Tables> shared, size_t cache_bytes)
      : tables(std::move(shared)), pre_tokenizer(tables->pre_tokenizer), words(tables->model, cache_bytes) {}

  void encode(bpe::Piece document, std::vector<TokenId>& ids) {
    const auto take_token = [&](const bpe::AddedToken& token) {
      words.flush(ids);
      ids.push_back(token.id);
      if (token.special) ++counts.special_token_strings;
    };
    const auto take_words = [&](std::string_view text) { words.add(text, tables->splitter, ids); };
    const auto take_normalized = [&](bpe::Piece piece) { pre_tokenizer.run(piece, take_words); };
    const auto take_raw = [&](bpe::Piece piece) {
      tables->normalized_tokens.split(bpe::normalize(tables->normalizer, piece, buffers), take_normalized,
                                      take_token);
    };
    // Words are left over if the text before was refused.
    words.discard();
    tables->raw_tokens.split(document, take_raw, take_token);
    words.flush(ids);
    counts.unencodable_bytes = words.unencodable_bytes();
  }

  void encode_between(std::span<const TokenId> before, std::string_view text, std::span<const TokenId> after,
                      std::vector<TokenId>& ids) {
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
};

size_t Encoder::cache_share(int64_t threads) {
  return std::max((size_t{128} << 20) / static_cast<size_t>(threads), size_t{1} << 20);
}

Encoder::Encoder(const Tokenizer& tokenizer) : Encoder(tokenizer, cache_share(available_processors())) {}
Encoder::Encoder(const Tokenizer& tokenizer, size_t cache_bytes)
    : state_(std::make_unique<State>(tokenizer.tables_, cache_bytes)) {}
Encoder::Encoder(Encoder&&) noexcept = default;
Encoder::~Encoder() = default;

void Encoder::encode(std::string_view text, std::vector<TokenId>& ids) {
  const bpe::Tables& tables = *state_->tables;
  state_->encode_between(tables.ids_before, text, tables.ids_after, ids);
}

void Encoder::encode_bare(std::string_view text, std::vector<TokenId>& ids) {
  state_->encode_between({}, text, {}, ids);
}

const EncodingCounts& Encoder::counts() const { return state_->counts; }

}  // namespace keel
