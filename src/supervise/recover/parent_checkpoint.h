// A parent that is still training may prune the step that a new run starts from, while that run's data is
// being tokenized or its model loaded.
#pragma once

#include <functional>
#include <string>

namespace keel {

struct Recipe;

// Keeps that step under start/, and calls `begin`, which makes the run. If the step is pruned meanwhile, it
// calls `begin` again, which then finds the copy. If `begin` fails otherwise, the copy is removed.
std::string with_parent_checkpoint(const Recipe& recipe, const std::function<std::string()>& begin);

}  // namespace keel
