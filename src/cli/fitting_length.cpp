#include "cli/fitting_length.h"

#include <algorithm>
#include <functional>

#include "base/console.h"
#include "base/signals.h"
#include "base/units.h"
#include "data/text_counts.h"
#include "recipe/recipe.h"
#include "run/model_source.h"
#include "text/corpus/corpus_reader.h"
#include "text/dialogue/dialogue_encoder.h"

namespace keel {
namespace {

constexpr int64_t kSampleBytes = 32 << 20;
constexpr size_t kSampleFiles = 64;
constexpr int64_t kShortest = 512;
constexpr int64_t kMultiple = 128;
// For data that could not be read.
constexpr int64_t kUsualLength = 2048;

struct Lengths {
  std::vector<int64_t> tokens;
  bool is_whole = true;  // and not a sample
};

struct Corpus {
  std::vector<Path> files;
  CorpusOptions options;
  bool has_all_files = true;
};

using Measure = std::function<int64_t(std::string_view record)>;

void measure_file(const Path& file, const CorpusOptions& options, int64_t bytes, const Measure& measure,
                  Lengths& lengths) {
  const std::unique_ptr<CorpusReader> reader = open_corpus(file, options);
  while (const std::unique_ptr<CorpusChunk> chunk = reader->next()) {
    throw_if_stop_requested();
    if (bytes <= 0) {
      lengths.is_whole = false;
      return;
    }
    chunk->parse([&](const Document& document) {
      bytes -= std::ssize(document.text);
      lengths.tokens.push_back(measure(document.text));
    });
  }
}

Lengths measure_files(const Corpus& corpus, const Measure& measure) {
  const std::vector<Path>& files = corpus.files;
  const size_t count = std::min(files.size(), kSampleFiles);
  Lengths lengths{.is_whole = corpus.has_all_files && count == files.size()};
  int64_t left = kSampleBytes;
  for (size_t i = 0; i < count; ++i) {
    const auto counting = [&](std::string_view record) {
      left -= std::ssize(record);
      return measure(record);
    };
    const Path& file = files[i * files.size() / count];
    try {
      measure_file(file, corpus.options, std::max<int64_t>(left / static_cast<int64_t>(count - i), 1),
                   counting, lengths);
    } catch (const InputError& error) {
      warn("seq_len does not allow for all of {}: {}", file, error.what());
      lengths.is_whole = false;
    }
  }
  return lengths;
}

// A source that is not there yet is left out, and so is a pipe, which can be read only once.
Corpus files_at_hand(const Recipe& recipe) {
  Corpus corpus{.options = {.encoding = recipe.data.sources.front().corpus.encoding,
                            .skip_bad_records = true,
                            .dialogues = true}};
  std::vector<Path>& files = corpus.files;
  for (const SourceRecipe& source : recipe.data.sources) {
    try {
      std::ranges::copy(find_corpus_files(source.files, recipe.file.parent_path()),
                        std::back_inserter(files));
    } catch (const InputError&) {
      corpus.has_all_files = false;
    }
  }
  corpus.has_all_files &=
      std::erase_if(files, [](const Path& file) { return !fs::is_regular_file(file); }) == 0;
  return corpus;
}

struct MeasuringModel {
  ChatFormat chat;
  int64_t context = 0;
};

std::optional<MeasuringModel> open_measuring_model(Recipe recipe, bool& needs_template) try {
  if (!recipe.data.chat_template) {
    const Path folder =
        open_model(recipe.model.from, ModelFiles::kTokenizer, recipe.file.parent_path()).folder;
    needs_template = !ChatFormat::load(folder, Tokenizer::load(folder));
    if (needs_template) recipe.data.chat_template = "plain";
  }
  const ModelSource source = open_recipe_model(recipe, ModelFiles::kTokenizer);
  return MeasuringModel{require_template(source.folder, Tokenizer::load(source.folder)),
                        training_spec(source).context};
} catch (const Stopped&) {
  throw;
} catch (const std::runtime_error& error) {
  warn("seq_len is estimated without the model's tokenizer and context: {}", error.what());
  return std::nullopt;
}

Lengths count_tokens(const Corpus& corpus, const ChatFormat& chat) {
  const SpecialTokens special(chat.tokenizer(), chat, {.special_tokens = "tokens"});
  Encoder encoder(chat.tokenizer());
  return measure_files(corpus, [&](std::string_view record) {
    return std::ssize(dialogue_ids(chat, special, encoder, record, {}));
  });
}

// Few languages take fewer bytes a token, and a record's keys stand for the template's markers.
Lengths estimate_tokens(const Corpus& corpus) {
  constexpr int64_t kBytesPerToken = 2;
  return measure_files(
      corpus, [](std::string_view record) { return std::ssize(dialogue_line(record, {})) / kBytesPerToken; });
}

}  // namespace

ChosenLength fit_dialogues(const Recipe& recipe) {
  ChosenLength chosen{kUsualLength, "a guess, as no dialogue could be read; longer ones are cut"};
  const Corpus corpus = files_at_hand(recipe);
  // With nothing to measure, nothing is downloaded.
  if (corpus.files.empty() && !fs::is_directory(recipe.file.parent_path() / recipe.model.from)) return chosen;
  const std::optional<MeasuringModel> model = open_measuring_model(recipe, chosen.needs_template);
  if (model) chosen.seq_len = std::min(chosen.seq_len, model->context);
  const Lengths lengths = model ? count_tokens(corpus, model->chat) : estimate_tokens(corpus);
  if (lengths.tokens.empty()) return chosen;

  const int64_t longest = std::ranges::max(lengths.tokens);
  const bool is_whole = lengths.is_whole;
  // What was not read may be longer.
  const int64_t room = is_whole ? longest : longest + longest / 4;
  chosen.seq_len = std::max(kShortest, round_up(room, kMultiple));
  chosen.reason = fmt::format("the longest of {}{} has {}", is_whole ? "" : "a sample of ",
                              count_of(std::ssize(lengths.tokens), "dialogue"), count_of(longest, "token"));
  if (!model) {
    chosen.reason += ", going by its bytes; keep within the model's context";
  } else if (chosen.seq_len > model->context) {
    chosen.seq_len = model->context;
    const auto cut =
        std::ranges::count_if(lengths.tokens, [&](int64_t tokens) { return tokens > chosen.seq_len; });
    chosen.reason += fmt::format("; this is the model's context, and cuts {}", format_count(cut));
  }
  return chosen;
}

}  // namespace keel
