#include "recipe/tables/parallel.h"

#include "base/error.h"
#include "base/units.h"
#include "recipe/tables/readers.h"

namespace keel {

ParallelRecipe read_parallel(const TableReader& table) {
  static constexpr int64_t kMostRanks = int64_t{1} << 20;
  const auto degree = [&](const std::string& key) { return table.integer(key, 1, kMostRanks).value_or(1); };
  ParallelRecipe parallel;
  parallel.tensor = degree("tensor");
  parallel.pipeline = degree("pipeline");
  parallel.data = degree("data");
  if (parallel.tensor * parallel.pipeline * parallel.data > kMostRanks)
    table.reject("data", fmt::format("makes more than {} ranks with the other degrees; lower one",
                                     format_count(kMostRanks)));
  parallel.expert = degree("expert");
  parallel.chunks = degree("chunks");
  parallel.zero = table.integer("zero", 0, 3).value_or(parallel.zero);
  parallel.sequence = table.boolean("sequence").value_or(parallel.sequence);
  parallel.schedule = table.enumeration("schedule", kScheduleNames, parallel.schedule);
  parallel.automatic = table.boolean("auto").value_or(false);
  parallel.devices = table.integer("devices", 1, kMostRanks);
  parallel.cluster = table.path("cluster").value_or(parallel.cluster);
  if (!table.has("auto") && table.has("devices"))
    table.reject("devices", "is for the planner; add auto = true");
  return parallel;
}

}  // namespace keel
