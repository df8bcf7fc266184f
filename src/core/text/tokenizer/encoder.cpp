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
  if (!bpe::is_valid_utf8(text)) refuse("the text to encode is not valid UTF-8; convert it to UTF-8");
  const bpe::Tables& tables = *state_->tables;
  const bool large = text.size() >= kLargeTextBytes;
  // Room that is never touched costs nothing, while growing would hold two copies at once.
  if (large && ids.size() < text.size()) ids.reserve(ids.size() + text.size() + text.size() / 8);
  ids.insert(ids.end(), tables.ids_before.begin(), tables.ids_before.end());
  if (!text.empty()) state_->encode({text, tables.marks_opening ? bpe::character_at(text, 0).bytes : 0}, ids);
  ids.insert(ids.end(), tables.ids_after.begin(), tables.ids_after.end());
  if (large) {
    for (std::string& buffer : state_->buffers) std::string().swap(buffer);
    state_->pre_tokenizer = bpe::PreTokenizer(tables.pre_tokenizer);
  }
}

const EncodingCounts& Encoder::counts() const { return state_->counts; }

}  // namespace keel
