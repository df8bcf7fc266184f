// What a run keeps of the model that it started from, so that it outlives that.
#pragma once

#include <optional>
#include <string>

#include "run/run_folder.h"

namespace keel {

struct ModelSource;
struct Recipe;

// Makes model-files/ a copy of the config and the tokenizer of `source`, and of the tensors that it carries,
// with their checksums.
void keep_model_files(const RunFolder& run, const ModelSource& source);
// Whether model-files/ is as it was then. The second refuses one that is not.
bool has_sound_model_files(const RunFolder& run);
void check_model_files(const RunFolder& run);
// Puts back what has changed there from `folder`, if that has it as it was. Refuses otherwise.
void repair_model_files(const RunFolder& run, const Path& folder);
// The same refusal, with nothing changed.
void check_repairable(const RunFolder& run, const Path& folder);
// The file there with the carried tensors. The first refuses it if it has changed. The last then writes it
// again, unless `source` has other ones.
Path sound_carried_file(const RunFolder& run);
bool lacks_carried_tensors(const RunFolder& run);
void repair_carried_tensors(const RunFolder& run, const ModelSource& source);

// The checkpoint that the recipe names as RUN@STEP, if it is there.
std::optional<Path> named_checkpoint(const Recipe& recipe);
// Makes start/ a copy of the other run that `checkpoint` belongs to, with only that step, since that run may
// prune it. Large files are shared where the file system allows. `name` is the recipe's for it.
void keep_start(const RunFolder& run, const std::string& name, const Path& checkpoint);
// The copy, as RUN@STEP; empty if there is none of that name.
std::optional<std::string> kept_start(const RunFolder& run, const std::string& name);

// For a file that never changes.
void link_or_copy(const Path& from, const Path& to);

}  // namespace keel
