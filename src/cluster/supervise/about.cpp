#include "cluster/supervise/about.h"

#include <sys/utsname.h>

#include <fstream>
#include <sstream>

#include "core/run/run_status.h"

namespace keel {
namespace {

// The cells of format_table's rows. Only the first column may hold a user's text, and so two spaces.
Json table_cells(const std::string& table) {
  Json rows = Json::array();
  std::istringstream lines(table);
  size_t columns = SIZE_MAX;
  for (std::string line; std::getline(lines, line) && !line.empty();) {
    std::vector<std::string> cells;
    for (size_t gap = 0; cells.size() + 1 < columns && (gap = line.rfind("  ")) != std::string::npos;) {
      cells.insert(cells.begin(), line.substr(gap + 2));
      line.erase(line.find_last_not_of(' ', gap) + 1);
    }
    cells.insert(cells.begin(), line);
    if (rows.empty()) columns = cells.size();
    rows.push_back(cells);
  }
  return rows;
}

// Those that may change when a run resumes, and the files. Shell commands are left out: they often hold
// tokens, and reports get passed around.
Json other_settings(const TrainingPlan& plan) {
  constexpr std::array kRecompute = {"none", "selective", "full"};
  const Recipe& recipe = plan.recipe;
  const ParallelRecipe& parallel = recipe.parallel;
  const CheckpointRecipe& checkpoint = recipe.checkpoint;
  Json settings = {{"train.micro_batch", plan.record.micro_batch},
                   {"train.recompute", kRecompute.at(static_cast<size_t>(recipe.train.recompute))},
                   {"parallel.tensor", parallel.tensor},
                   {"parallel.pipeline", parallel.pipeline},
                   {"parallel.data", parallel.data},
                   {"parallel.zero", parallel.zero},
                   {"parallel.sequence", parallel.sequence},
                   {"parallel.schedule", parallel.schedule},
                   {"parallel.chunks", parallel.chunks},
                   {"eval.every", recipe.eval.every},
                   {"checkpoint.every", "auto"},
                   {"checkpoint.keep", checkpoint.keep}};
  if (checkpoint.every_steps) settings["checkpoint.every"] = *checkpoint.every_steps;
  if (checkpoint.every_seconds) settings["checkpoint.every"] = fmt::format("{}s", *checkpoint.every_seconds);
  for (const SourceRecipe& source : recipe.data.sources)
    settings[fmt::format("data.source.{}.files", source.name)] = source.files;
  return settings;
}

Json versions(const TrainingPlan& plan) {
  Json found = {{"keel", KEEL_VERSION}, {"compiler", KEEL_COMPILER}};
#ifdef KEEL_LIBTORCH
  found["libtorch"] = KEEL_LIBTORCH;
#endif
  if (utsname system{}; uname(&system) == 0) found["linux"] = system.release;
  if (std::string driver; !plan.device.is_cpu && std::ifstream("/sys/module/nvidia/version") >> driver)
    found["nvidia_driver"] = driver;
  return found;
}

}  // namespace

void write_about(const TrainingPlan& plan) {
  write_json_atomic(about_file(RunFolder(plan.recipe.out)), {{"version", kAboutVersion},
                                                             {"family", plan.spec.family},
                                                             {"parameters", count_parameters(plan.spec)},
                                                             {"settings", other_settings(plan)},
                                                             {"mixture", table_cells(plan.mixture_table)},
                                                             {"versions", versions(plan)}});
}

}  // namespace keel
