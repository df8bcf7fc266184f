#include "base/console.h"
#include "base/json.h"
#include "base/table.h"
#include "cli/commands.h"
#include "plan/report.h"
#include "plan/tuning.h"
#include "recipe/recipe.h"

namespace keel {
namespace {

void print_trials_json(const Tuning& tuning) {
  for (const Trial& trial : tuning.trials) {
    Json line = parse_json('{' + layout_json_members(trial.predicted.layout) + '}', "layout");
    line["step_seconds"] = trial.step_seconds ? Json(*trial.step_seconds) : Json();
    line["predicted_step_seconds"] = trial.predicted.step_seconds;
    if (!trial.step_seconds) line["error"] = trial.error;
    if (&trial == &tuning.trials.front()) line["recipe"] = tuning.copy.string();
    print_json(line);
  }
}

void print_trials(const Tuning& tuning) {
  TableRows rows = {{"layout", "predicted s", "measured s"}};
  for (const Trial& trial : tuning.trials) {
    rows.push_back({trial.predicted.layout.describe(), fmt::format("{:.3g}", trial.predicted.step_seconds),
                    trial.step_seconds ? fmt::format("{:.3g}", *trial.step_seconds) : "failed"});
  }
  fmt::print("{}\n\nThe recipe with the first of them is {}\n", format_table(rows),
             printable(tuning.copy.string()));
}

}  // namespace

void add_tune(CommandLine& line) {
  struct Arguments {
    std::string recipe;
    std::vector<std::string> overrides;
    TuneOptions options;
    bool json = false;
  };
  const auto given = std::make_shared<Arguments>();
  TuneOptions& options = given->options;
  line.add("tune", "Time the best layouts, and write a copy of the recipe with the winner",
           "keel tune swiss.toml --devices 8")
      .argument("RECIPE", given->recipe, "The recipe's file")
      .overrides(given->overrides)
      .argument("--devices", options.devices, "How many ranks (default: as many as the recipe has)")
      .range(1, kMostPlannedDevices)
      .argument("--cluster", options.cluster,
                "What to rank the layouts for: a bundled cluster or a file (default: the recipe's, or local)")
      .argument("--hosts", options.hosts, "Where to train, as for keel train (default: this machine)")
      .argument("--candidates", options.candidates, "How many layouts to try (default: 3)")
      .range(1, 1000)
      .argument("--steps", options.steps, "Steps for each; the first is not counted (default: 5)")
      .range(2, 1e6)
      .argument("--out", options.out, "The copy's file, beside the recipe (default: NAME.tuned.toml)")
      .json(given->json)
      .run([given] {
        (given->json ? print_trials_json
                     : print_trials)(tune(load_recipe(given->recipe, given->overrides), given->options));
      });
}

}  // namespace keel
