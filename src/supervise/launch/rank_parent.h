// The thin process above each worker. It binds processors, starts the worker and passes messages to and fro.
// However the worker fares, it can tell the supervisor of its vitals, its end and the kernel's log, and it
// ends the worker when the supervisor is gone.
#pragma once

#include <string>
#include <vector>

namespace keel {

// `whereabouts` are the Rendezvous's, or "-" for a lone rank that was given its connection. `threads` is 0
// for the rank's share of its host. Under mpirun this process is one rank; otherwise `hosts` lists all as
// NAME:RANKS, and it becomes those of its host.
void run_rank(const std::string& whereabouts, int64_t threads, const std::string& hosts);

// Tells such a process which of the hosts it is on, where the host's own name may not.
inline constexpr const char* kHostVariable = "KEEL_RANK_HOST";

struct Processor {
  int package = 0;
  int core = 0;
  int id = 0;

  auto operator<=>(const Processor&) const = default;
};

// The ids for rank `index` of a host's `ranks`: an equal share, with a core's and a package's processors
// together. Empty if there are too few for each rank to have `threads` of its own.
std::vector<int> share_of_processors(std::vector<Processor> processors, int64_t ranks, int64_t index,
                                     int64_t threads);

}  // namespace keel
