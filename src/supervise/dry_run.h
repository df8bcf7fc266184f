// A dry run for a cluster that is not at hand.
#pragma once

#include <optional>
#include <string>

namespace keel {

struct Recipe;

struct DryRunReport {
  std::string text;  // for people
  std::string json;  // the layout's line of `keel plan --tokens`
};

// Checks the recipe's model, data and layout, and costs them on parallel.cluster. Refuses, with advice, a
// layout that does not fit there, or on `hosts`.
DryRunReport dry_run_on_cluster(const Recipe& recipe, const std::optional<std::string>& hosts);

}  // namespace keel
