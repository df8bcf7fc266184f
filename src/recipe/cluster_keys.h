// The tables of a recipe that concern the cluster and not the result: [recovery] and [job].
#pragma once

#include "recipe/recipe.h"
#include "recipe/table_reader.h"

namespace keel {

RecoveryRecipe read_recovery(const TableReader& table);
JobRecipe read_job(const TableReader& table);

}  // namespace keel
