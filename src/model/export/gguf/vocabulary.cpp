#include "model/export/gguf/vocabulary.h"

#include <algorithm>
#include <array>

#include "base/console.h"
#include "base/encoding.h"
#include "base/error.h"
#include "base/json.h"
#include "model/export/gguf/pipeline.h"
#include "text/tokenizer/tables.h"

namespace keel::gguf {
namespace {

// llama.cpp's kinds of token.
constexpr int32_t kNormal = 1;
constexpr int32_t kUnknown = 2;
constexpr int32_t kControl = 3;
constexpr int32_t kUserDefined = 4;
constexpr int32_t kUnused = 5;
constexpr int32_t kByte = 6;

// Trying each cut of a token takes the square of its length.
constexpr size_t kLongestTokenBytes = 4096;

struct Tokens {
  std::vector<std::string> texts;
  std::vector<int32_t> kinds;
};

// Two tokens that together spell a third.
struct Pair {
  uint32_t rank;  // kNoRank if no merge joins them
  TokenId joined;
  size_t left_bytes;
};

// In the order of their ranks.
std::vector<Pair> find_pairs(const bpe::BpeModel& model) {
  const bpe::Vocabulary& vocabulary = model.vocabulary;
  std::vector<Pair> pairs;
  for (TokenId id = 0; id < vocabulary.size(); ++id) {
    if (!vocabulary.contains(id)) continue;
    const std::string_view text = vocabulary.spelling(id);
    for (size_t cut = 1; cut < text.size(); ++cut) {
      const TokenId left = vocabulary.find(text.substr(0, cut));
      const TokenId right = left == bpe::kNoToken ? left : vocabulary.find(text.substr(cut));
      if (right != bpe::kNoToken)
        pairs.push_back({model.merges.rank(model.merges.search(left, right)), id, cut});
    }
  }
  std::ranges::sort(pairs, {}, &Pair::rank);
  return pairs;
}

Tokens list_tokens(const bpe::Vocabulary& vocabulary, const Tokenizer& tokenizer) {
  Tokens tokens;
  for (TokenId id = 0; id < tokenizer.size(); ++id) {
    const bool is_used = vocabulary.contains(id) && !vocabulary.spelling(id).empty();
    tokens.texts.push_back(is_used ? std::string(vocabulary.spelling(id))
                                   : fmt::format("[unused id {}]", id));
    tokens.kinds.push_back(is_used ? kNormal : kUnused);
  }
  for (const AddedToken& added : tokenizer.added_tokens()) {
    tokens.texts[added.id] = added.content;
    tokens.kinds[added.id] = added.special ? kControl : kUserDefined;
  }
  return tokens;
}

void warn_of_token_options(const Tokenizer& tokenizer, const Path& file) {
  const bpe::Tables& tables = tokenizer.tables();
  const bool strips = strips_like_phi3(tokenizer);
  for (const AddedToken& added : tables.added) {
    const bool is_respelt = tables.added_spellings.at(added.id) != added.content;
    if (!is_respelt && !added.strip_left && !added.single_word && (strips || !added.strip_right)) continue;
    warn(
        "{}: GGUF cannot say lstrip, rstrip, single_word or normalized, so llama.cpp may cut the text beside "
        "tokens such as {} differently",
        file, quote(added.content));
    return;
  }
}

void add_merges(const bpe::Vocabulary& vocabulary, const std::vector<Pair>& pairs, Metadata& out) {
  std::vector<std::string> merges;
  for (const Pair& pair : pairs) {
    const std::string_view text = vocabulary.spelling(pair.joined);
    // By now the text has no plain space, so such a merge never applies.
    if (pair.rank == bpe::MergeTable::kNoRank || text.find(' ') != std::string_view::npos) continue;
    merges.push_back(std::string(text).insert(pair.left_bytes, " "));
  }
  out.add_texts("tokenizer.ggml.merges", merges);
}

// In SentencePiece's style, llama.cpp joins the two neighbours that spell the token of the highest score.
void add_scores(const Tokens& tokens, const std::vector<Pair>& pairs, const Path& file, Metadata& out) {
  constexpr auto kLowest = -static_cast<float>(bpe::MergeTable::kNoRank);
  std::vector<float> scores(tokens.texts.size(), kLowest);
  int64_t unlisted = 0;
  for (const Pair& pair : pairs) {
    scores[pair.joined] = std::max(scores[pair.joined], -static_cast<float>(pair.rank));
    if (pair.rank == bpe::MergeTable::kNoRank && tokens.kinds[pair.joined] == kNormal) ++unlisted;
  }
  if (unlisted > 0) {
    warn(
        "{}: llama.cpp joins any two tokens that spell a third, and {} such pairs are not among the merges, "
        "so some words will be cut differently",
        file, unlisted);
  }
  out.add_reals("tokenizer.ggml.scores", scores);
}

void mark_fallbacks(const Json& components, const Tokenizer& tokenizer, const Path& file, Tokens& tokens,
                    Metadata& out) {
  for (int byte = 0; byte < 256; ++byte) {
    const std::string text = fmt::format("<0x{:02X}>", byte);
    const std::optional<TokenId> id = tokenizer.find(text);
    if (!id)
      refuse("{}: has no token {}, and llama.cpp needs one for each byte; export with --format hf", file,
             text);
    tokens.kinds[*id] = kByte;
  }
  const Json unknown = components.at("model").value("unk_token", Json());
  if (const auto id = unknown.is_string() ? tokenizer.find(unknown.get<std::string>()) : std::nullopt) {
    tokens.kinds[*id] = kUnknown;
    out.add_count("tokenizer.ggml.unknown_token_id", *id);
  }
}

// Cutting before each space changes nothing unless a token reaches across one.
void check_no_token_spans_words(const Tokens& tokens, const Path& file) {
  for (size_t id = 0; id < tokens.texts.size(); ++id) {
    if (tokens.kinds[id] != kNormal || tokens.texts[id].find("▁", 1) == std::string::npos) continue;
    refuse(
        "{}: llama.cpp has no Metaspace with split = true, so it would form the token {} across words; "
        "export with --format hf",
        file, quote(tokens.texts[id]));
  }
}

// llama.cpp prints an added token as it is spelled. One that merging makes too, as Gemma's runs of spaces
// are, must be an ordinary one to be printed with spaces.
void unmark_merged_spaces(const std::vector<Pair>& pairs, Tokens& tokens) {
  for (const Pair& pair : pairs) {
    if (pair.rank != bpe::MergeTable::kNoRank && tokens.kinds[pair.joined] == kUserDefined &&
        tokens.texts[pair.joined].find("▁") != std::string::npos)
      tokens.kinds[pair.joined] = kNormal;
  }
}

// llama.cpp's gemma4 cuts before and after each run of line ends.
bool merges_across_lines(const Tokens& tokens, const std::vector<Pair>& pairs) {
  return std::ranges::any_of(pairs, [&](const Pair& pair) {
    const std::string& text = tokens.texts[pair.joined];
    return pair.rank != bpe::MergeTable::kNoRank && text.find('\n') != std::string::npos &&
           text.find_first_not_of('\n') != std::string::npos;
  });
}

}  // namespace

bool strips_like_phi3(const Tokenizer& tokenizer) {
  constexpr std::array<std::string_view, 3> kExempt = {"<unk>", "<s>", "<|endoftext|>"};
  const auto exists = [&](std::string_view token) { return tokenizer.find(token).has_value(); };
  const std::span<const AddedToken> added = tokenizer.added_tokens();
  return std::ranges::all_of(kExempt, exists) &&
         std::ranges::count(added, "</s>", &AddedToken::content) > 0 &&
         std::ranges::all_of(added, [&](const AddedToken& token) {
           return token.strip_right == (std::ranges::count(kExempt, token.content) == 0);
         });
}

void add_vocabulary(const Path& folder, const Tokenizer& tokenizer, Metadata& out) {
  const Path file = folder / "tokenizer.json";
  const bpe::BpeModel& model = tokenizer.tables().model;
  const Json components = parse_json(tokenizer.tables().components, file.native());
  if (model.vocabulary.longest_bytes() > kLongestTokenBytes) {
    refuse("{}: has a token of {} bytes, and a GGUF export takes at most {}; export with --format hf", file,
           model.vocabulary.longest_bytes(), kLongestTokenBytes);
  }

  const Pipeline pipeline = recognise_pipeline(components, !model.merges.all_joined().empty(), file);
  Tokens tokens = list_tokens(model.vocabulary, tokenizer);
  warn_of_token_options(tokenizer, file);
  const std::vector<Pair> pairs = find_pairs(model);
  const bool is_gemma4 = pipeline.is_gemmas && !merges_across_lines(tokens, pairs);
  if (is_gemma4 && tokenizer.tables().ids_before.empty())
    warn("{}: llama.cpp starts each text with BOS for Gemma's pipeline, where this tokenizer does not", file);
  out.add_text("tokenizer.ggml.model", is_gemma4 ? "gemma4" : pipeline.is_byte_level ? "gpt2" : "llama");
  out.add_text("tokenizer.ggml.pre", is_gemma4 ? "gemma4" : pipeline.name);
  out.add_flag("tokenizer.ggml.add_space_prefix", pipeline.adds_space);
  if (!pipeline.is_byte_level) {
    mark_fallbacks(components, tokenizer, file, tokens, out);
    if (pipeline.cuts_at_spaces) check_no_token_spans_words(tokens, file);
    unmark_merged_spaces(pairs, tokens);
  }
  if (pipeline.is_byte_level || is_gemma4) {
    add_merges(model.vocabulary, pairs, out);
  } else {
    add_scores(tokens, pairs, file, out);
  }
  out.add_texts("tokenizer.ggml.tokens", tokens.texts);
  out.add_integers("tokenizer.ggml.token_type", tokens.kinds);
}

}  // namespace keel::gguf
