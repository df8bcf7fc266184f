#include "cli/commands.h"
#include "cluster/supervise/rank_parent.h"

namespace keel {

void add_rank(CommandLine& line) {
  const auto whereabouts = std::make_shared<std::string>();
  const auto threads = std::make_shared<int64_t>();
  line.add("rank", "One rank of a run; keel train has mpirun start it", "none")
      .hidden()
      .argument("SUPERVISOR", *whereabouts, "Its port and addresses")
      .argument("THREADS", *threads, "0 for this rank's share of the host")
      .run([=] { run_rank(*whereabouts, *threads); });
}

}  // namespace keel
