#include "recipe/tables/experts.h"

#include "recipe/tables/readers.h"

namespace keel {

ExpertsRecipe read_experts_table(const TableReader& table) {
  return {.balance = table.number("balance", {.lowest = 0, .highest = 10})};
}

}  // namespace keel
