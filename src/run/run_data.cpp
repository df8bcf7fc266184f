#include "run/run_data.h"

#include <algorithm>

#include "base/console.h"
#include "base/error.h"
#include "data/mixture.h"
#include "recipe/recipe.h"
#include "run/checkpoint.h"
#include "run/version1_position.h"

namespace keel {
namespace {

DataPosition start_of(const RunFolder& run, const RunRecord& record, const PreparedData& data) {
  return record.start ? *record.start : version1_start(run, record, data.training);
}

DataPosition position_after(const RunFolder& run, int64_t step, const PreparedData& data) {
  const RunRecord record = read_run_record(RunFolder::open(run.path())).value();
  DataPosition position = start_of(run, record, data);
  position.advance((step - position.step) * record.settings.at("train.global_batch").get<int64_t>(),
                   record.settings.at("data.seq_len"));
  position.step = step;
  return position;
}

// Empty unless the recipe's model is RUN@STEP and all its state can be taken over.
std::optional<ParentRecord> find_parent(const Recipe& recipe, const ModelSource& source) {
  const ModelRecipe& model = recipe.model;
  const std::optional<RunStep> named = split_run_step(model.from, recipe.file.parent_path());
  if (model.weights_only || model.random_init || !named || !first_checkpoint(source)) return {};
  if (!source.checkpoint) {
    note("this run trains other tensors than {} did, so it takes only its weights and counts from step 1",
         model.from);
    return {};
  }
  if (source.checkpoint->parent_path() != run_of_step(*source.checkpoint).checkpoints()) {
    refuse(
        R"({}: {} is a snapshot, with no optimizer state to branch from; set model.init = "weights", or name a checkpoint)",
        recipe.place("model.from"), model.from);
  }
  // The checkpoint may be the branch's own copy.
  return ParentRecord{fs::weakly_canonical(named->run), Checkpoint(*source.checkpoint).step()};
}

// Where the run that the recipe's model comes from has left off.
DataPosition inherited_position(const Recipe& recipe, const ModelSource& source, const RunData& data) {
  if (recipe.model.weights_only || recipe.model.random_init) return {};
  DataPosition position;
  const RunFolder named(recipe.file.parent_path() / recipe.model.from);
  if (const std::optional<Path> checkpoint = first_checkpoint(source)) {
    position = position_after(run_of_step(*checkpoint), Checkpoint(*checkpoint).step(), data.sets);
  } else if (named.holds_run() && !fs::exists(named.path() / "config.json")) {
    position = position_after(named, read_run_record(named).value().steps, data.sets);
  }
  if (!data.parent) position.count_anew(recipe.train.epochs.has_value());
  return position;
}

void describe_start(const DataPosition& inherited, const DataPosition& start) {
  for (const SourcePosition& source : start.sources) {
    const auto before = std::ranges::find(inherited.sources, source.name, &SourcePosition::name);
    if (before != inherited.sources.end() && before->content != source.content && source.drawn == 0)
      note("{}: starts at its beginning, as its text or data.seq_len differs from the earlier run's",
           source.name);
    if (source.weight == 0 && source.drawn > 0)
      warn("\"{}\" is not trained on: the parent has had all its epochs; raise its repeat", source.name);
  }
}

PreparedData prepare_as_begun(const Recipe& recipe, const Path& model_folder, int version) {
  if (version == kDataVersion) return prepare_data(data_request(recipe), model_folder);
  const RunFolder run(recipe.out);
  try {
    // A recipe's changes to the tokenizer and the template are there as that version made them.
    return prepare_data(data_request(recipe),
                        fs::exists(run.model_files()) ? run.model_files() : model_folder, version);
  } catch (const InputError& error) {
    refuse(
        "{}\nAn earlier Keel began this run. If the data is as it was then, that Keel misread it, and its "
        "tokens have left the cache. {}",
        error.what(), branch_advice(run));
  }
}

}  // namespace

RunData open_run_data(const Recipe& recipe, const ModelSource& model) {
  const RunFolder run(recipe.out);
  const std::optional<RunRecord> own = run.has_begun() ? read_run_record(run) : std::nullopt;
  const bool resumes = own && !run.checkpoint_steps().empty();
  RunData data{.parent = resumes ? own->parent : find_parent(recipe, model),
               .version = own ? own->data_version : kDataVersion};
  data.sets = prepare_as_begun(recipe, model.folder, data.version);
  const DataPosition earlier =
      resumes ? start_of(run, *own, data.sets) : inherited_position(recipe, model, data);
  data.start = plan_mixture(data_request(recipe), data.sets.training, earlier);
  if (!resumes) describe_start(earlier, data.start);
  return data;
}

std::string branch_advice(const RunFolder& run) {
  const std::vector<int64_t> steps = run.checkpoint_steps();
  if (steps.empty()) return "To start again, set `out` to a new folder";
  return fmt::format("To go on in a branch, set `out` to a new folder and model.from = {}",
                     json_line(fmt::format("{}@{}", run.path(), steps.back())));
}

}  // namespace keel
