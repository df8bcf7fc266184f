#include "adapt/vocab.h"

#include <algorithm>

#include "adapt/longer_vocabulary.h"
#include "base/console.h"
#include "base/table.h"
#include "run/run_status.h"
#include "supervise/launch/model_checks.h"
#include "text/corpus/corpus_reader.h"

namespace keel {
namespace {

// A row that training hardly ever meets stays as it started.
constexpr int64_t kRareUses = 5;
constexpr size_t kMostCardRows = 50;

std::vector<LearnedToken> choose_tokens(const Tokenizer& tokenizer, const WordCounts& words, int64_t count) {
  const std::vector<LearnedToken> tokens = learn_tokens(tokenizer, words, count);
  if (tokens.empty())
    refuse("--add {}: each word of this text is one token already, or has nothing to join; use more text",
           count);
  if (std::ssize(tokens) < count) {
    warn("this text gives only {} of the {} tokens, as its words are then whole; use more text for more",
         format_count(std::ssize(tokens)), format_count(count));
  }
  const auto rare =
      std::ranges::count_if(tokens, [](const LearnedToken& token) { return token.saved < kRareUses; });
  if (rare > 0) {
    warn(
        "{} of the new tokens occur fewer than {} times in this text, which is too few to train their rows; "
        "use more text, or add fewer",
        format_count(rare), kRareUses);
  }
  return tokens;
}

// A name may be a path, of which a card has only the last part.
std::string text_table(const std::vector<LanguageCounts>& languages) {
  std::vector<LanguageCounts> shown = languages;
  for (; shown.size() > kMostCardRows; shown.pop_back()) {
    LanguageCounts& others = shown[shown.size() - 2];
    others.name = "others";
    others.bytes += shown.back().bytes;
    std::ranges::transform(others.tokens, shown.back().tokens, others.tokens.begin(), std::plus());
  }
  std::vector<std::vector<std::string>> rows = {{"text", "size", "tokens before", "tokens after"}};
  for (const LanguageCounts& language : shown) {
    rows.push_back({printable_line(language.name.substr(language.name.rfind('/') + 1)),
                    format_bytes(language.bytes), format_count(language.tokens.front()),
                    format_count(language.tokens.back())});
  }
  return format_table(rows);
}

VocabResult add_tokens(const ModelSource& source, TokenCounting counting, int64_t count,
                       const ModelOutput& output) {
  const Tokenizer tokenizer = counting.tokenizers.front().tokenizer;
  const ModelSpec spec = load_model_spec(source.folder);
  check_vocabulary(source, spec, tokenizer);
  check_extensible(source.folder, tokenizer, count);
  verify_weights(source, spec, output.threads);
  const SharedWeights weights = open_weights(source, spec);

  VocabResult result;
  std::vector<LearnedToken> tokens;
  {
    WordCounts words;
    counting.words = &words;
    result.languages = count_tokens(counting);
    tokens = choose_tokens(tokenizer, words, count);
  }
  const LongerVocabulary longer = extend_vocabulary(source.folder, tokenizer, tokens);
  result.added = std::ssize(tokens);
  result.first_id = longer.pieces.begin()->first;
  const std::vector<LanguageCounts> after = count_tokens({.corpus = counting.corpus,
                                                          .tokenizers = {{"", longer.tokenizer}},
                                                          .threads = counting.threads,
                                                          .is_repeated = true});
  check_unchanged(*counting.corpus);
  for (size_t i = 0; i < after.size(); ++i) result.languages.at(i).tokens.push_back(after[i].tokens.front());

  Lineage lineage = lineage_of(source);
  lineage.stages.push_back({.name = base_name(fs::absolute(output.out)),
                            .mixture = text_table(result.languages),
                            .added_tokens = result.added});
  write_model(output, {.folder = longer.folder,
                       .weights = extended_weights(weights, spec, longer),
                       .dtype = source_dtype(source, spec),
                       .form = source_form(source),
                       .carried = open_carried_tensors(source),
                       .lineage = lineage});
  return result;
}

}  // namespace

VocabResult run_vocab(const VocabRequest& request) {
  if (request.corpus.dialogues) {
    refuse(
        "--format chat: keel vocab reads text; leave it out, and name the fields that hold text, as in "
        "--field messages.0.content --field messages.1.content");
  }
  if (request.add) check_output_folder(request.output.out);
  FileGroup corpus = one_group(find_corpus_files(request.files, "."));
  corpus.options = request.corpus;
  if (corpus.options.special_tokens.empty()) corpus.options.special_tokens = "tokens";

  TokenCounting counting{.corpus = &corpus, .threads = request.output.threads};
  std::vector<ModelSource> sources;
  for (const std::string& name : request.models) {
    const bool grows = request.add && sources.empty();
    sources.push_back(open_model(name, grows ? ModelFiles::kWeights : ModelFiles::kTokenizer));
    counting.tokenizers.push_back({name, Tokenizer::load(sources.back().folder)});
  }
  if (!request.add) return {.languages = count_tokens(counting)};
  return add_tokens(sources.front(), counting, *request.add, request.output);
}

}  // namespace keel
