// The thin process that mpirun starts for each rank. It binds processors, starts the worker, tells the supervisor how that
// ended, and ends it when the supervisor is gone.
#pragma once

#include <string>
#include <vector>

namespace keel {

// `threads` is 0 for the rank's share of its host.
void run_rank(const std::string& whereabouts, int64_t threads);

struct Processor {
  int package = 0;
  int core = 0;
  int id = 0;

  auto operator<=>(const Processor&) const = default;
};

// The ids for rank `index` of a host's `ranks`: an equal share, with a core's and a package's processors together. Empty if
// there are too few for each rank to have `threads` of its own.
std::vector<int> share_of_processors(std::vector<Processor> processors, int64_t ranks, int64_t index, int64_t threads);

}  // namespace keel
