// Which CPUs a rank runs on.
#pragma once

#include <compare>
#include <cstdint>
#include <vector>

namespace keel {

struct Cpu {
  int package = 0;
  int core = 0;
  int id = 0;

  auto operator<=>(const Cpu&) const = default;
};

// Those that this process may use.
std::vector<Cpu> allowed_cpus();
// The ids for rank `index` of a host's `ranks`: an equal share, with a core's and a package's CPUs
// together. Empty if there are too few for each rank to have `threads` of its own.
std::vector<int> share_of_cpus(std::vector<Cpu> cpus, int64_t ranks, int64_t index, int64_t threads);
// Does nothing if there are none.
void bind_to_cpus(const std::vector<int>& ids);

}  // namespace keel
