#include "supervise/submit/submit.h"
#include "base/console.h"
#include "base/error.h"
#include "base/json.h"
#include "base/shell.h"
#include "cli/commands.h"
#include "plan/recipe_layout.h"
#include "recipe/recipe.h"
#include "supervise/recover/parent_checkpoint.h"

namespace keel {
namespace {

struct SubmitArguments {
  std::string recipe;
  std::vector<std::string> overrides;
  bool slurm = false;
  bool lsf = false;
  bool dry_run = false;
  bool json = false;
};

void submit(const SubmitArguments& given) {
  if (given.slurm == given.lsf) refuse("name the scheduler with one of --slurm and --lsf");
  const Scheduler& scheduler = given.slurm ? slurm() : lsf();
  const Recipe recipe = laid_out(load_recipe(given.recipe, given.overrides));
  if (given.dry_run) {
    const std::string script = job_script(recipe, scheduler, /*is_dry_run=*/true);
    return given.json ? print_json({{"job_id", nullptr}, {"script", script}}) : fmt::print("{}", script);
  }
  const std::string job = with_parent_checkpoint(recipe, [&] { return submit_run(recipe, scheduler); });
  if (given.json) return print_json({{"job_id", job}});
  fmt::print("Queued job {}. Watch it with: keel status {}\n", printable(job),
             printable(shell_word(recipe.out.native())));
}

}  // namespace

void add_submit(CommandLine& line) {
  const auto given = std::make_shared<SubmitArguments>();
  line.add("submit", "Prepare a run and queue it as a batch job", "keel submit swiss.toml --slurm")
      .argument("RECIPE", given->recipe, "The recipe's file, whose [job] says what to ask for")
      .flag("--slurm", given->slurm, "Queue it with sbatch")
      .flag("--lsf", given->lsf, "Queue it with bsub")
      .flag("--dry-run", given->dry_run, "Only print the batch script")
      .overrides(given->overrides)
      .json(given->json)
      .run([given] { submit(*given); });
}

}  // namespace keel
