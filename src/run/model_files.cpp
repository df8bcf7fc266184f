#include "run/model_files.h"

#include <cmath>
#include <cstdlib>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/staged_folder.h"
#include "data/buffered_file.h"
#include "model/config_edits.h"
#include "model/hub/model_folder.h"
#include "model/rope.h"
#include "model/weights/export.h"
#include "recipe/tables/model.h"

namespace keel {
namespace {

std::string files_hash(const Path& folder) {
  ContentHasher hasher;
  hasher.add(file_content_hash(folder / "config.json"));
  for (const std::string& name : companion_files(folder)) hasher.add(name + file_content_hash(folder / name));
  return hasher.finish();
}

}  // namespace

Path edit_model_files(const Path& folder, const Path& cache,
                      const std::function<void(const Path& copy, Json& config)>& edit) {
  const Json before = read_json_object(folder / "config.json");
  const Path models = fs::absolute(cache) / "models";
  create_folder(models);
  const StagedFolder copy(partial_path(models / "new"));
  copy_model_files(folder, copy.path());
  Json config = before;
  edit(copy.path(), config);
  if (config != before) write_json_atomic(copy.path() / "config.json", config);

  const std::string hash = files_hash(copy.path());
  if (hash == files_hash(folder)) return folder;
  Path kept = models / hash;
  const auto is_sound = [&] { return fs::exists(kept / "config.json") && files_hash(kept) == hash; };
  if (is_sound()) return kept;
  if (fs::exists(kept) && !is_sound()) fs::remove_all(kept);
  // Another process may be first, with the same content.
  std::error_code error;
  fs::rename(copy.path(), kept, error);
  if (error && !is_sound()) fail("cannot write {}: {}", kept, error.message());
  return kept;
}

void scale_rope(const RopeRecipe& rope, const Path& copy, Json& config) {
  const ModelSpec spec = parse_model_spec(config, copy / "config.json");
  const auto context = static_cast<double>(spec.context);
  spell_rope_for_both_versions(config, spec.rope_keys);
  const std::optional<ConfigReader> found = find_rope_parameters({text_config(config), {}}, spec.rope_keys);
  Json earlier = found ? found->json() : Json::object();
  // The factor counts from the context of pre-training, also in a model that was scaled before.
  const double earlier_factor =
      earlier.value("factor", Json()).is_number() ? earlier["factor"].get<double>() : 1;
  const int64_t original = rope.original_context.value_or(earlier.value(kOriginalContext, Json()).is_number()
                                                              ? earlier[kOriginalContext].get<int64_t>()
                                                              : std::llround(context / earlier_factor));

  Json scaling;
  if (rope.factor) scaling = {{"rope_type", rope.type}, {"factor", *rope.factor}};
  if (rope.type == "yarn" || rope.type == "llama3") scaling[kOriginalContext] = original;
  if (rope.type == "llama3") {
    scaling["low_freq_factor"] = rope.low_freq_factor.value_or(1);
    scaling["high_freq_factor"] = rope.high_freq_factor.value_or(4);
  }
  set_rope(config, spec, scaling, rope.theta);
  const int64_t longest =
      rope.context.value_or(std::llround(static_cast<double>(original) * rope.factor.value_or(1)));
  text_config(config)["max_position_embeddings"] = longest;

  const Path file = copy / "tokenizer_config.json";
  if (!fs::exists(file)) return;
  Json tokenizer = read_json_object(file);
  if (const Json limit = tokenizer.value("model_max_length", Json()); limit.is_number() && limit < longest) {
    tokenizer["model_max_length"] = longest;
    write_json_atomic(file, tokenizer);
  }
}

}  // namespace keel
