#include "supervise/launch/cpu_binding.h"

#include <sched.h>

#include <algorithm>
#include <fstream>

#include "base/error.h"

namespace keel {

std::vector<Cpu> allowed_cpus() {
  cpu_set_t allowed;
  std::vector<Cpu> cpus;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return cpus;
  for (int id = 0; id < CPU_SETSIZE; ++id) {
    if (!CPU_ISSET(id, &allowed)) continue;
    Cpu& cpu = cpus.emplace_back(Cpu{.id = id});
    const std::string topology = fmt::format("/sys/devices/system/cpu/cpu{}/topology/", id);
    std::ifstream(topology + "physical_package_id") >> cpu.package;
    std::ifstream(topology + "core_id") >> cpu.core;
  }
  return cpus;
}

void bind_to_cpus(const std::vector<int>& ids) {
  if (ids.empty()) return;
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int id : ids) CPU_SET(id, &set);
  if (sched_setaffinity(0, sizeof set, &set) != 0) fail_system("cannot bind to CPUs");
}

std::vector<int> share_of_cpus(std::vector<Cpu> cpus, int64_t ranks, int64_t index, int64_t threads) {
  const int64_t each = std::ssize(cpus) / ranks;
  std::ranges::sort(cpus);
  std::vector<int> ids;
  for (int64_t i = 0; i < each && each >= threads; ++i) ids.push_back(cpus[index * each + i].id);
  return ids;
}

}  // namespace keel
