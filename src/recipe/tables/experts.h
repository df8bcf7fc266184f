// A recipe's [experts] table.
#pragma once

#include <optional>

namespace keel {

struct ExpertsRecipe {
  std::optional<double> balance;  // unset, the family's
};

}  // namespace keel
