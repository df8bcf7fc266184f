#include "supervise/record/energy_meter.h"

#include <algorithm>
#include <fstream>
#include <utility>

#include "base/strings.h"
#include "hardware/cluster.h"

namespace keel {
namespace {

// Guesses, for where nothing is known: a server's processor of 280 W has 64 cores, and memory beside it.
constexpr double kThreadWatts = 5;
constexpr double kUnknownGpuWatts = 400;

// The data sheet's limit. The longest name wins, so that a GB200 is not taken for a B200.
double rated_watts(const std::string& gpu_name) {
  std::string name = lower_case(gpu_name);
  std::erase(name, ' ');
  std::string best;
  for (const std::string& cluster : bundled_clusters()) {
    if (contains(name, cluster) && cluster.size() > best.size()) best = cluster;
  }
  const double watts = best.empty() ? 0 : load_cluster(best).device.watts;
  return watts > 0 ? watts : kUnknownGpuWatts;
}

template <class T>
std::optional<T> read_word(const Path& file) {
  T value{};
  return std::ifstream(file) >> value ? std::optional(value) : std::nullopt;
}

// Cores are counted within their package, memory is not, and "psys" and the mmio zones repeat the others.
bool is_counted(const Path& zone) {
  if (!zone.filename().native().starts_with("intel-rapl:")) return false;
  const std::string name = read_word<std::string>(zone / "name").value_or("");
  return name.starts_with("package") || name == "dram";
}

}  // namespace

void EnergyMeter::use(const EnergyUse& use) {
  use_ = use;
  rated_gpu_watts_ = use.gpus > 0 ? rated_watts(use.gpu_name) : 0;
}

std::optional<double> EnergyMeter::read_rapl() {
  const std::map<Path, double> earlier = std::exchange(microjoules_, {});
  bool is_whole = true;
  double total = 0;
  std::error_code error;
  for (fs::directory_iterator zone(powercap_, error), end; !error && zone != end; zone.increment(error)) {
    if (!is_counted(*zone)) continue;
    const std::optional<double> now = read_word<double>(zone->path() / "energy_uj");
    if (now) microjoules_[*zone] = *now;
    const auto before = earlier.find(*zone);
    is_whole = is_whole && now && before != earlier.end();
    if (!is_whole) continue;
    const double range = read_word<double>(zone->path() / "max_energy_range_uj").value_or(0);
    total += std::max(*now - before->second + (*now < before->second ? range : 0), 0.0);
  }
  return is_whole && !microjoules_.empty() ? std::optional(total * 1e-6) : std::nullopt;
}

void EnergyMeter::advance(double seconds) {
  double estimated_watts = kThreadWatts * static_cast<double>(use_.threads);
  if (gpu_watts_) {
    joules_["nvml"] += *gpu_watts_ * seconds;
  } else {
    estimated_watts += rated_gpu_watts_ * static_cast<double>(use_.gpus);
  }
  if (use_.local_threads == 0) {
    microjoules_.clear();
  } else if (const std::optional<double> host = read_rapl()) {
    const auto threads = static_cast<double>(use_.local_threads);
    joules_["rapl"] += *host * std::min(threads / static_cast<double>(processors_), 1.0);
    estimated_watts -= kThreadWatts * threads;
  }
  if (estimated_watts > 0) joules_["estimate"] += estimated_watts * seconds;
}

}  // namespace keel
