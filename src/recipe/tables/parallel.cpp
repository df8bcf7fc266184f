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
  const auto limit_ranks = [&](const std::string& key) {
    if (parallel.ranks() > kMostRanks)
      table.reject(key, fmt::format("makes more than {} ranks with the other degrees; lower one",
                                    format_count(kMostRanks)));
  };
  limit_ranks("data");
  parallel.context = degree("context");
  limit_ranks("context");
  parallel.shard = table.integer("shard", 1, kMostRanks).value_or(0);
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
