#include "cluster/supervise/rank_parent.h"

#include <poll.h>
#include <sched.h>

#include <algorithm>
#include <fstream>

#include "cluster/supervise/child_process.h"
#include "cluster/supervise/rendezvous.h"
#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/system.h"
#include "core/run/channel.h"

namespace keel {
namespace {

std::string from_launcher(const char* variable) {
  const std::optional<std::string> value = environment(variable);
  if (!value) refuse("{} is not set; `keel rank` is started by `keel train`, through Open MPI's mpirun", variable);
  return *value;
}

std::vector<Processor> allowed_processors() {
  cpu_set_t allowed;
  std::vector<Processor> processors;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return processors;
  for (int id = 0; id < CPU_SETSIZE; ++id) {
    if (!CPU_ISSET(id, &allowed)) continue;
    Processor& processor = processors.emplace_back(Processor{.id = id});
    const std::string topology = fmt::format("/sys/devices/system/cpu/cpu{}/topology/", id);
    std::ifstream(topology + "physical_package_id") >> processor.package;
    std::ifstream(topology + "core_id") >> processor.core;
  }
  return processors;
}

void bind_to(const std::vector<int>& ids) {
  if (ids.empty()) return;
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int id : ids) CPU_SET(id, &set);
  if (sched_setaffinity(0, sizeof set, &set) != 0) fail_system("cannot bind to processors");
}

bool hangs_up(const Channel& supervisor, int milliseconds) {
  pollfd watched{supervisor.descriptor(), POLLRDHUP};
  return poll(&watched, 1, milliseconds) > 0;
}

}  // namespace

std::vector<int> share_of_processors(std::vector<Processor> processors, int64_t ranks, int64_t index, int64_t threads) {
  const int64_t each = std::ssize(processors) / ranks;
  std::ranges::sort(processors);
  std::vector<int> ids;
  for (int64_t i = 0; i < each && each >= threads; ++i) ids.push_back(processors[index * each + i].id);
  return ids;
}

void run_rank(const std::string& whereabouts, int64_t threads) {
  const int64_t local_rank = std::stoll(from_launcher("OMPI_COMM_WORLD_LOCAL_RANK"));
  const int64_t local_ranks = std::stoll(from_launcher("OMPI_COMM_WORLD_LOCAL_SIZE"));
  if (threads == 0) threads = std::max<int64_t>(available_processors() / local_ranks, 1);
  const std::vector<int> processors = share_of_processors(allowed_processors(), local_ranks, local_rank, threads);
  bind_to(processors);

  Descriptor socket = join_supervisor(whereabouts, from_launcher(kSecretVariable), std::stoll(from_launcher("OMPI_COMM_WORLD_RANK")));
  const int64_t memory_bytes = available_memory_bytes();
  const std::unique_ptr<ChildProcess> worker = start_worker(socket);
  // The worker shares the connection, but speaks only when asked.
  Channel supervisor(std::move(socket));
  supervisor.send({{"host", host_name()}, {"pid", worker->pid()}, {"local_rank", local_rank}, {"threads", threads},
                   {"is_bound", !processors.empty()}, {"memory_bytes", memory_bytes}});
  while (!hangs_up(supervisor, 50)) {
    if (const std::optional<std::string> end = worker->await_end(0)) {
      supervisor.send({{"ended", *end}});
      // Ending now would have mpirun kill the other ranks, and the supervisor might hear of those first.
      hangs_up(supervisor, 60'000);
      return;
    }
  }
}

}  // namespace keel
