// What loading derives from the components: the ids of added tokens, and the fast paths that apply.
#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/hash.h"
#include "text/tokenizer/tables.h"
#include "text/tokenizer/unicode.h"

namespace keel::bpe {
namespace {

std::string normalized(const Tables& tables, std::string_view text) {
  std::array<std::string, 2> buffers;
  return std::string(normalize(tables.normalizer, {text}, buffers).text);
}

// The library disregards the ids in the file: a token that the model lacks takes the next free number.
// Of two entries with one content, the later counts.
void number_added_tokens(const std::vector<AddedToken>& listed, std::string_view where, Tables& tables,
                         std::map<TokenId, AddedToken>& by_id, bool& renumbered) {
  const Vocabulary& vocabulary = tables.model.vocabulary;
  const auto is_new = [&](const auto& entry) { return vocabulary.find(entry.first) == kNoToken; };
  auto next_id = static_cast<TokenId>(vocabulary.count() + std::ranges::count_if(tables.added_ids, is_new));
  for (AddedToken token : listed) {
    if (token.content.empty()) continue;
    TokenId& id = tables.added_ids.try_emplace(token.content, vocabulary.find(token.content)).first->second;
    if (id == kNoToken) id = next_id++;
    if (token.id != kNoToken && id != token.id && !std::exchange(renumbered, true)) {
      tables.warnings.push_back(fmt::format(
          "the added token {:?} is listed{} with the id {} but gets {}, as in the tokenizers library; "
          "check that the model was trained with that id",
          token.content, where, token.id, id));
    }
    token.id = id;
    by_id[id] = std::move(token);
  }
}

int64_t count_ids(const std::map<TokenId, AddedToken>& added, const Tables& tables) {
  int64_t size =
      std::max<int64_t>(tables.model.vocabulary.size(), added.empty() ? 0 : added.rbegin()->first + 1);
  for (const auto* ids : {&tables.ids_before, &tables.ids_after}) {
    for (const TokenId id : *ids) size = std::max<int64_t>(size, id + 1);
  }
  return size;
}

// All that decides where these tokens are found and what they give.
std::string describe_tokens(const std::map<TokenId, AddedToken>& added) {
  std::string text;
  for (const auto& [id, token] : added) {
    text += fmt::format("{} {:?} {:d}{:d}{:d}{:d};", id, token.content, token.single_word, token.strip_left,
                        token.strip_right, token.normalized);
  }
  return text;
}

void store_added_tokens(const std::map<TokenId, AddedToken>& added, const std::set<std::string>& special,
                        Tables& tables) {
  tables.is_skipped.resize(tables.size);
  for (const auto& [id, token] : added) {
    // As in the library, a special token that the normalizer respells is no longer known as one here.
    tables.added_spellings[id] = token.normalized ? normalized(tables, token.content) : token.content;
    if (id < tables.size) tables.is_skipped[id] = special.contains(tables.added_spellings[id]);
    tables.added.push_back(token);
  }
}

// Gemma's pre-tokenizer cuts at spaces, of which its normalizer has left none.
bool cuts_only_at_spaces(const PreTokenizerStep& step) {
  const auto* split = std::get_if<SplitStep>(&step);
  return split != nullptr && split->pattern.is_literal() && split->pattern.text() == " " && !split->invert;
}

// Llama 2's normalizer ends by turning spaces into another character. Turning that character into spaces
// tells the model the same, and nearly always leaves the text as it is.
void keep_spaces(const std::map<TokenId, AddedToken>& added, Tables& tables) {
  std::vector<NormalizerStep>& steps = tables.normalizer;
  if (steps.empty() || !std::ranges::all_of(tables.pre_tokenizer, cuts_only_at_spaces) ||
      tables.model.spelling.byte_level) {
    return;
  }
  NormalizerStep& last = steps.back();
  const std::string space = last.content;
  if (last.kind != NormalizerStep::Kind::kReplace || !last.pattern.is_literal() ||
      last.pattern.text() != " " || space.empty() || character_at(space, 0).bytes != space.size() ||
      space == " " || has_class_at(space, 0, kWordClass)) {
    return;
  }
  for (const auto& [id, token] : added) {
    if (token.normalized && (token.strip_left || token.strip_right)) return;
  }
  tables.pre_tokenizer.clear();
  tables.model.spelling.space = space;
  last = {NormalizerStep::Kind::kReplace, " ", Pattern::literal(space)};
  if (steps.size() < 2) return;
  NormalizerStep& before = steps[steps.size() - 2];
  if (before.kind == NormalizerStep::Kind::kPrepend && before.content == space) before.content = " ";
}

void build_finders(const std::map<TokenId, AddedToken>& added, Tables& tables) {
  std::vector<AddedToken> raw_tokens;
  std::vector<AddedToken> normalized_tokens;
  std::map<std::string, std::string> origins;
  for (const auto& [id, token] : added) {
    if (!token.normalized) {
      raw_tokens.push_back(token);
      continue;
    }
    const std::string content = normalized(tables, token.content);
    if (content.empty())
      refuse("the normalizer leaves nothing of the added token {:?}; set its \"normalized\" to false",
             token.content);
    if (const auto [other, is_new] = origins.try_emplace(content, token.content); !is_new) {
      refuse("the normalizer makes the added tokens {:?} and {:?} the same; remove one", other->second,
             token.content);
    }
    normalized_tokens.push_back(token);
    normalized_tokens.back().content = content;
  }
  tables.raw_tokens = AddedTokenFinder(std::move(raw_tokens));
  tables.normalized_tokens = AddedTokenFinder(std::move(normalized_tokens));
}

const SplitStep* last_split(const std::vector<PreTokenizerStep>& steps) {
  return steps.empty() ? nullptr : std::get_if<SplitStep>(&steps.back());
}

Splitter splitter_for(const SplitStep& step) {
  const std::string& text = step.pattern.text();
  if (step.pattern.is_literal() && text == " " && step.behavior == SplitBehavior::kMergedWithNext &&
      !step.invert) {
    return Splitter::kEachSpace;
  }
  // These patterns match all of any text, so keeping only the matches is the same as isolating them.
  const bool isolates =
      step.behavior == SplitBehavior::kIsolated || (step.behavior == SplitBehavior::kRemoved && step.invert);
  if (!step.pattern.is_regex() || !isolates) return Splitter::kNone;
  if (text == kGpt2Pattern) return Splitter::kGpt2;
  if (text == kQwenPattern) return Splitter::kQwen;
  return text == kLlama3Pattern ? Splitter::kLlama3 : Splitter::kNone;
}

// Hands the last steps of the pre-tokenizer to a written-out splitter, if one does the same.
Splitter take_splitter(Tables& tables) {
  std::vector<PreTokenizerStep>& steps = tables.pre_tokenizer;
  const Splitter splitter = last_split(steps) != nullptr ? splitter_for(*last_split(steps)) : Splitter::kNone;
  if (splitter == Splitter::kNone) return tables.model.harmless_splitter(tables.crossing);
  steps.pop_back();
  const SplitStep* digits = last_split(steps);
  if (splitter != Splitter::kGpt2 || digits == nullptr || digits->pattern.classes() != kNumericClass ||
      digits->behavior != SplitBehavior::kIsolated) {
    return splitter;
  }
  steps.pop_back();
  return Splitter::kDigitsGpt2;
}

}  // namespace

void finish_tables(const std::vector<AddedToken>& listed, const std::vector<AddedToken>& from_config,
                   int64_t rows, Tables& tables) {
  std::set<std::string> special;
  for (const auto* tokens : {&listed, &from_config}) {
    for (const AddedToken& token : *tokens) {
      if (token.special) special.insert(token.content);
    }
  }
  std::map<TokenId, AddedToken> added;
  bool renumbered = false;
  number_added_tokens(listed, "", tables, added, renumbered);
  const int64_t own_size = count_ids(added, tables);
  const std::string own_tokens = describe_tokens(added);
  number_added_tokens(from_config, " in the files beside it", tables, added, renumbered);
  // Added tokens may lie beyond the embedding, as a picture's does in the small Gemma 3s.
  tables.size = std::clamp(rows, count_ids({}, tables), count_ids(added, tables));
  const std::string all_tokens = describe_tokens(added);
  tables.hash = all_tokens == own_tokens && tables.size == own_size
                    ? tables.file_hash
                    : content_hash(fmt::format("{} {} {}", tables.file_hash, tables.size, all_tokens));
  store_added_tokens(added, special, tables);
  keep_spaces(added, tables);
  build_finders(added, tables);
  tables.model.index_symbols();
  tables.splitter = take_splitter(tables);
}

}  // namespace keel::bpe
