#include "supervise/train.h"

#include "base/console.h"
#include "base/json.h"
#include "cli/commands.h"
#include "plan/local_cluster.h"
#include "plan/recipe_layout.h"
#include "recipe/recipe.h"
#include "recipe/tables/parallel.h"
#include "run/run_status.h"
#include "supervise/dry_run.h"
#include "supervise/submit/recipe_snapshot.h"

namespace keel {

namespace {

void print_dry_run(const DryRunReport& report, bool json) {
  if (!json) return fmt::print("{}\n", printable(report.text));
  print_note(report.text);
  print_json({{"ok", true}, {"plan", parse_json(report.json, "the plan")}});
}

}  // namespace

void add_train(CommandLine& line) {
  struct Arguments {
    std::string recipe;
    std::vector<std::string> overrides;
    TrainOptions options;
    bool from_snapshot = false;
    bool json = false;
  };
  const auto given = std::make_shared<Arguments>();
  line.add("train", "Train as a recipe says, or continue its run",
           "keel train swiss.toml --set optimizer.lr=3e-4")
      .argument("RECIPE", given->recipe, "The recipe's file")
      .overrides(given->overrides)
      .argument("--stop-after", given->options.stop_after, "Save and stop after this step")
      .range(0, 1e15)
      .flag("--dry-run", given->options.dry_run, "Check everything and show the plan, but do not train")
      .argument("--hosts", given->options.hosts,
                "A host file, or a list such as a:8,b:8 (default: the job's hosts, or this machine)")
      .argument("--trace", given->options.traced_steps,
                "Record this many steps in the run's trace.json, for Perfetto")
      .range(0, 1000)
      .flag("--snapshot", given->from_snapshot,
            "Take the recipe from standard input, as the script of keel submit gives it")
      .json(given->json)
      .run([given] {
        const auto load = given->from_snapshot ? load_snapshot : load_recipe;
        const Recipe recipe = laid_out(load(given->recipe, given->overrides), given->options.hosts);
        if (given->options.dry_run && recipe.parallel->cluster != kLocalCluster)
          return print_dry_run(dry_run_on_cluster(recipe, given->options.hosts), given->json);
        const std::string outcome = train(recipe, given->options);
        if (!given->json) return fmt::print("{}\n", printable(outcome));
        print_note(outcome);
        print_json(given->options.dry_run ? Json{{"ok", true}} : current_status(RunFolder(recipe.out)));
      });
}

}  // namespace keel
