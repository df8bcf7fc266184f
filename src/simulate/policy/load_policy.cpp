// Finds the text of a policy.
#include "base/error.h"
#include "base/file.h"
#include "base/suggest.h"
#include "recipe/setting.h"
#include "simulate/policy/import.h"
#include "simulate/policy/policy.h"

namespace keel::sim {

PolicyText load_policy(const std::string& name_or_path) {
  static const std::map<std::string, std::string> built_in = {
      {"fcfs", "backfill.kind = 'none'"},
      {"greedy", "backfill.kind = 'greedy'"},
      {"easy", ""},
      {"easy-exact", "estimates.exact = true"},
      {"easy-sjbf", "backfill.order = 'shortest'"},
      {"easy-sjbf-exact", "backfill.order = 'shortest'\nestimates.exact = true"},
      {"conservative", "backfill.kind = 'conservative'"},
      {"recorded", ""}};
  if (const auto found = built_in.find(name_or_path); found != built_in.end()) {
    return {.name = name_or_path, .file = name_or_path, .toml = found->second};
  }
  const Path path = name_or_path;
  std::error_code ignored;
  if (!fs::exists(path, ignored)) {
    std::vector<std::string> names;
    for (const auto& [name, text] : built_in) names.push_back(name);
    refuse("--policy \"{}\" is neither a file nor built in; use {}", name_or_path,
           nearest_word(name_or_path, names).value_or(list_choices(names)));
  }
  if (path.extension() != ".toml" && is_scheduler_configuration(path)) {
    const Imported imported = import_configuration({path});
    PolicyText text = {
        .name = name_or_path, .file = name_or_path + " (as --import prints it)", .toml = imported.toml};
    for (const std::string& setting : imported.ignored) text.remarks.push_back("ignored " + setting);
    return text;
  }
  PolicyText text = {
      .name = path.stem(), .file = path, .toml = decode_recipe(read_file(path, kMaxRecipeBytes), path)};
  // As a failed --import leaves it.
  if (text.toml.find_first_not_of(" \t\r\n") == std::string::npos)
    text.remarks.push_back(fmt::format("{} is empty, so it is the same as easy", path));
  return text;
}

}  // namespace keel::sim
