// keel batches: shows what the model will be fed.
#include "core/data/batches.h"

#include <algorithm>
#include <memory>

#include "cli/commands.h"
#include "core/base/console.h"
#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/signals.h"
#include "core/base/table.h"
#include "core/run/model_source.h"

namespace keel {
namespace {

struct Arguments {
  std::string recipe;
  std::optional<int64_t> steps;
  int64_t from = 1;
  std::vector<std::string> overrides;
  std::optional<int64_t> threads;
  bool json = false;
};

std::vector<std::string> describe(int64_t step, const std::string& source, const Sequence& sequence) {
  const auto labels = std::ranges::count_if(sequence.labels, [](TokenId label) { return label != kNoLabel; });
  const auto stretches = std::ranges::count(std::span(sequence.position_ids).first(sequence.tokens), 0);
  return {std::to_string(step), source, format_count(sequence.tokens), format_count(labels),
          format_count(stretches)};
}

std::string opening_text(const Sequence& sequence, const Tokenizer& tokenizer) {
  constexpr int64_t kShownTokens = 16;
  const std::span ids = std::span(sequence.input_ids).first(std::min(kShownTokens, sequence.tokens));
  return json_line(tokenizer.decode(ids, /*skip_special=*/false));
}

void show_batches(Arguments arguments) {
  Recipe recipe = load_recipe(arguments.recipe, arguments.overrides);
  if (arguments.threads) recipe.train.threads = arguments.threads;
  const ModelSource model = open_recipe_model(recipe, ModelFiles::kTokenizer);
  const ParentRecord parent = find_parent(recipe, model).value_or(ParentRecord());
  const Batches batches(recipe, prepare_data(recipe, model.folder), parent.sequence_shift);
  arguments.from = std::max(arguments.from, parent.step + 1);
  if (arguments.from > batches.steps()) {
    refuse("--from {} is past the run's last step; give at most {}", arguments.from, batches.steps());
  }
  const int64_t left = batches.steps() - arguments.from + 1;
  if (arguments.steps > left) note("the run ends at step {}", batches.steps());
  const int64_t steps = std::min(left, arguments.steps.value_or(arguments.json ? left : 1));
  const int64_t batch = recipe.train.global_batch;

  std::optional<Tokenizer> tokenizer;
  if (!arguments.json) tokenizer = Tokenizer::load(model.folder);
  std::vector<std::vector<std::string>> rows = {
      {"step", "source", "tokens", "labels", "stretches", "begins"}};
  const int64_t first = (arguments.from - 1) * batch;
  for (int64_t index = first; index < first + steps * batch; ++index) {
    throw_if_stop_requested();
    const int64_t step = index / batch + 1;
    const Sequence sequence = batches.sequence(index);
    if (tokenizer) {
      rows.push_back(describe(step, batches.source(index), sequence));
      rows.back().push_back(opening_text(sequence, *tokenizer));
    } else {
      print_json({{"step", step},
                  {"source", batches.source(index)},
                  {"tokens", sequence.tokens},
                  {"input_ids", sequence.input_ids},
                  {"labels", sequence.labels},
                  {"position_ids", sequence.position_ids}});
    }
  }
  if (tokenizer) fmt::print("{}\n\n{}\n", batches.mixture_table(), format_table(rows));
}

}  // namespace

void add_batches(CommandLine& line) {
  const auto arguments = std::make_shared<Arguments>();
  line.add("batches", "Show what the model will be fed", "keel batches swiss.toml --steps 2")
      .argument("RECIPE", arguments->recipe, "The recipe's file")
      .argument("--steps", arguments->steps, "How many steps to show (default: one, or all with --json)")
      .range(1, 1e18)
      .argument("--from", arguments->from, "The first step to show (default: 1)")
      .range(1, 1e18)
      .overrides(arguments->overrides)
      .argument("--threads", arguments->threads,
                "Most threads to use (default: train.threads, else all processors)")
      .range(1, 4096)
      .json(arguments->json)
      .run([arguments] { show_batches(*arguments); });
}

}  // namespace keel
