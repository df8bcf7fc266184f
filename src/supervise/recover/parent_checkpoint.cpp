#include "supervise/recover/parent_checkpoint.h"

#include "base/console.h"
#include "base/error.h"
#include "base/signals.h"
#include "base/staged_folder.h"
#include "recipe/recipe.h"
#include "recipe/tables/model.h"
#include "run/kept_files.h"

namespace keel {

std::string with_parent_checkpoint(const Recipe& recipe, const std::function<std::string()>& begin) {
  const RunFolder run(recipe.out);
  run.check_free();
  const std::optional<Path> checkpoint = named_checkpoint(recipe);
  if (run.holds_run() || !checkpoint) return begin();
  Path first_new = run.start();
  while (!fs::exists(first_new.parent_path())) first_new = first_new.parent_path();
  fs::create_directories(run.path());
  try {
    keep_start(run, recipe.model->from, *checkpoint);
    return begin();
  } catch (const Stopped&) {
    throw;
  } catch (const std::runtime_error&) {
    if (!fs::exists(*checkpoint) && kept_start(run, recipe.model->from)) {
      note("{} was pruned meanwhile, so the run starts from its own copy", recipe.model->from);
      return begin();
    }
    if (run.holds_run()) throw;
    remove_folder_atomic(run.start());
    std::error_code not_empty;
    for (Path folder = run.start(); folder != first_new;)
      fs::remove(folder = folder.parent_path(), not_empty);
    throw;
  }
}

}  // namespace keel
