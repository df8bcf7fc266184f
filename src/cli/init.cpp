#include <algorithm>

#include "base/console.h"
#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/output_file.h"
#include "base/shell.h"
#include "base/signals.h"
#include "base/units.h"
#include "cli/commands.h"
#include "data/data_recipe.h"
#include "data/shard_source.h"
#include "data/text_counts.h"
#include "recipe/recipe.h"
#include "recipe/starter.h"
#include "recipe/tables/model.h"
#include "run/model_source.h"
#include "text/corpus/corpus_reader.h"
#include "text/corpus/file_kind.h"
#include "text/dialogue/pair_encoder.h"

namespace keel {
namespace {

constexpr int64_t kSampleBytes = 32 << 20;
constexpr size_t kSampleFiles = 64;
constexpr int64_t kShortest = 512;
constexpr int64_t kMultiple = 128;
// For data that could not be read.
constexpr int64_t kUsualLength = 2048;
// Without a tokenizer. Few languages take fewer bytes a token, and a record's keys stand for the template's
// markers.
constexpr int64_t kBytesPerToken = 2;

// The dialogues that can be read now, and the lengths of those that were.
struct Sample {
  std::vector<Path> files;
  CorpusOptions options;
  bool is_whole = true;  // no dialogue is left out
  std::vector<int64_t> lengths;
};

// Spreads the bytes that it may read over the files.
void measure(Sample& sample, const std::function<int64_t(std::string_view record)>& length_of) {
  const size_t count = std::min(sample.files.size(), kSampleFiles);
  if (count < sample.files.size()) sample.is_whole = false;
  int64_t bytes = 0;
  for (size_t i = 0; i < count; ++i) {
    const Path& file = sample.files[i * sample.files.size() / count];
    const int64_t limit =
        bytes + std::max<int64_t>((kSampleBytes - bytes) / static_cast<int64_t>(count - i), 1);
    try {
      const std::unique_ptr<CorpusReader> reader = open_corpus(file, sample.options);
      while (const std::unique_ptr<CorpusChunk> chunk = reader->next()) {
        throw_if_stop_requested();
        if (bytes >= limit) {
          sample.is_whole = false;
          break;
        }
        chunk->parse([&](const Document& document) {
          bytes += std::ssize(document.text);
          sample.lengths.push_back(length_of(document.text));
        });
      }
    } catch (const InputError& error) {
      warn("seq_len does not allow for all of {}: {}", file, error.what());
      sample.is_whole = false;
    }
  }
}

// A source that is not there yet is left out, and so is a pipe, which can be read only once.
Sample files_at_hand(const Recipe& recipe, std::span<const SourceRecipe> sources) {
  Sample sample{.options = {.encoding = sources.front().corpus.encoding,
                            .skip_bad_records = true,
                            .dialogues = true,
                            .pairs = sources.front().corpus.pairs,
                            .source = sources.front().corpus.source}};
  std::vector<Path>& files = sample.files;
  for (const SourceRecipe& source : sources) {
    try {
      std::ranges::copy(find_corpus_files(source.files, recipe.file.parent_path()),
                        std::back_inserter(files));
    } catch (const InputError&) {
      sample.is_whole = false;
    }
  }
  sample.is_whole &= std::erase_if(files, [](const Path& file) { return !fs::is_regular_file(file); }) == 0;
  return sample;
}

// By the source's first record. What cannot be read is left for training to explain.
PairLayout layout_of(const Recipe& recipe, const SourceRecipe& source) try {
  Sample sample = files_at_hand(recipe, {&source, 1});
  if (sample.files.empty() || format_of_name(sample.files.front()) == "text") return PairLayout::kNone;
  sample.options.pairs = true;
  const std::unique_ptr<CorpusReader> reader = open_corpus(sample.files.front(), sample.options);
  std::optional<PairLayout> layout;
  if (const std::unique_ptr<CorpusChunk> chunk = reader->next()) {
    chunk->parse([&](const Document& document) {
      if (!layout) layout = pair_layout(document.text);
    });
  }
  return layout.value_or(PairLayout::kNone);
} catch (const InputError&) {
  return PairLayout::kNone;
}

// Makes it a recipe for DPO if the data are preference pairs.
void detect_pairs(const Recipe& recipe, Starter& starter) {
  if (starter.data.empty()) return;
  std::vector<PairLayout> layouts;
  for (const SourceRecipe& source : recipe.data->sources) layouts.push_back(layout_of(recipe, source));
  const auto [least, most] = std::ranges::minmax_element(layouts);
  if (*most == PairLayout::kNone) return;
  if (*least == PairLayout::kNone) {
    refuse(
        "{} has preference pairs, and none were found in {}; a run has one objective, so write a recipe for "
        "each",
        starter.data[most - layouts.begin()], starter.data[least - layouts.begin()]);
  }
  starter.pairs = true;
  starter.chat = *most == PairLayout::kTurns;
  note("the data are preference pairs, so the recipe trains by DPO");
}

// Of its longer side; 0 if training leaves it out.
int64_t pair_length(const EncodedDialogue& pair) {
  if (pair.labels == 0) return 0;
  const auto chosen = static_cast<int64_t>(pair.mask.find(kRejectedStart));
  return std::max(chosen, std::ssize(pair.mask) - chosen);
}

struct MeasuringModel {
  ChatFormat chat;
  int64_t context = 0;
};

std::optional<MeasuringModel> open_measuring_model(Recipe recipe, bool& needs_template) try {
  if (!recipe.data->chat_template) {
    const Path folder =
        open_model(recipe.model->from, ModelFiles::kTokenizer, recipe.file.parent_path()).folder;
    needs_template = !ChatFormat::load(folder, Tokenizer::load(folder));
    if (needs_template) edit(recipe.data).chat_template = "plain";
  }
  const ModelSource source = open_recipe_model(recipe, ModelFiles::kTokenizer);
  const auto require = recipe.data->has_pairs() ? require_chat_format : require_template;
  return MeasuringModel{require(source.folder, Tokenizer::load(source.folder), {}),
                        training_spec(source).context};
} catch (const Stopped&) {
  throw;
} catch (const std::runtime_error& error) {
  warn("seq_len is estimated without the model's tokenizer and context: {}", error.what());
  return std::nullopt;
}

// Reads at most some tens of megabytes. Data or a model that is not at hand is no error: the reason says what
// was done instead.
ChosenLength fit_dialogues(const Recipe& recipe) {
  Sample sample = files_at_hand(recipe, recipe.data->sources);
  const char* unit = sample.options.pairs ? "pair" : "dialogue";
  ChosenLength chosen{kUsualLength,
                      fmt::format("a guess, as no {} could be read; longer ones are cut", unit)};
  // With nothing to measure, nothing is downloaded.
  if (sample.files.empty() && !fs::is_directory(recipe.file.parent_path() / recipe.model->from))
    return chosen;
  const std::optional<MeasuringModel> model = open_measuring_model(recipe, chosen.needs_template);
  if (model) {
    chosen.seq_len = std::min(chosen.seq_len, model->context);
    const ChatFormat& chat = model->chat;
    const SpecialTokens special(chat.tokenizer(), chat, {.special_tokens = "tokens"});
    Encoder encoder(chat.tokenizer());
    std::optional<PairEncoder> pairs;
    // Any id stands for the one that ends a text.
    if (sample.options.pairs) pairs.emplace(chat, special, encoder, /*eos=*/-1, sample.options.fields);
    measure(sample, [&](std::string_view record) {
      if (pairs) return pair_length(pairs->encode(record));
      return std::ssize(dialogue_ids(chat, special, encoder, record, {})) +
             (chat.turn_end().after_answer ? 1 : 0);
    });
  } else {
    measure(sample, [&](std::string_view record) {
      return (sample.options.pairs ? std::ssize(record) : std::ssize(dialogue_line(record, {}))) /
             kBytesPerToken;
    });
  }
  if (sample.lengths.empty()) return chosen;

  const int64_t longest = std::ranges::max(sample.lengths);
  // What was not read may be longer.
  const int64_t room = sample.is_whole ? longest : longest + longest / 4;
  chosen.seq_len = std::max(kShortest, round_up(room, kMultiple));
  chosen.reason = fmt::format("the longest of {}{} has {}", sample.is_whole ? "" : "a sample of ",
                              count_of(std::ssize(sample.lengths), unit), count_of(longest, "token"));
  if (!model) {
    chosen.reason += ", going by its bytes; keep within the model's context";
  } else if (chosen.seq_len > model->context) {
    chosen.seq_len = model->context;
    const auto cut =
        std::ranges::count_if(sample.lengths, [&](int64_t tokens) { return tokens > chosen.seq_len; });
    chosen.reason += fmt::format("; this is the model's context, and cuts {}", format_count(cut));
  }
  return chosen;
}

struct InitArguments {
  std::optional<std::string> file;
  Starter starter;
  bool json = false;
};

void write_starter(const InitArguments& given) {
  const Path file = given.file.value_or("recipe.toml");
  if (fs::exists(fs::symlink_status(file)))
    refuse("{} exists already; name another file, or remove it", file);
  check_output_file(file);
  Starter starter = given.starter;
  // What keel train would refuse is not written.
  const auto recipe = [&] { return parse_recipe(starter_recipe(starter, file), file); };
  detect_pairs(recipe(), starter);
  if (starter.chat || starter.pairs) {
    starter.length = fit_dialogues(recipe());
    note("seq_len = {}: {}", starter.length.seq_len, starter.length.reason);
  }
  for (const std::string& pattern : starter.data) {
    try {
      find_source_files({pattern}, ".");
    } catch (const InputError& error) {
      warn("{}. The recipe names it all the same", error.what());
    }
  }
  write_file_atomic(file, starter_recipe(starter, file));
  if (given.json) return print_json({{"recipe", file.native()}});
  fmt::print("Wrote {0}. {1}, then check it with: keel train {0} --dry-run\n",
             printable(shell_word(file.native())),
             given.starter.data.empty() ? "Name your files in it" : "Read it through");
}

}  // namespace

void add_init(CommandLine& line) {
  const auto given = std::make_shared<InitArguments>();
  line.add("init", "Write a commented recipe to start from",
           "keel init swiss.toml --data de.jsonl --data rm.jsonl")
      .argument("RECIPE", given->file, "The file to write (default: recipe.toml)")
      .required(false)
      .argument("--model", given->starter.model, "A hub name or a folder (default: " + Starter().model + ")")
      .argument("--data", given->starter.data,
                "A file, folder or glob that makes one source; may be repeated. Preference pairs give a "
                "recipe for DPO")
      .encoding(given->starter.encoding, "the data")
      .flag("--chat", given->starter.chat, "The data are dialogues, and seq_len is chosen to hold them")
      .flag("--lora", given->starter.lora, "Train an adapter")
      .json(given->json)
      .run([given] { write_starter(*given); });
}

}  // namespace keel
