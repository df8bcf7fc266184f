// The energy of the devices that a run trains on: its GPUs, or else its share of the processors and memory.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/path.h"

namespace keel {

// What the run occupies.
struct EnergyUse {
  int64_t gpus = 0;
  std::string gpu_name;       // as the driver gives it
  int64_t threads = 0;        // of all ranks, where they train on processors
  int64_t local_threads = 0;  // those on this host, whose counters can be read
};

class EnergyMeter {
 public:
  // `powercap` is the folder in which Linux shows RAPL's counters; `processors` is how many this host has.
  EnergyMeter(Path powercap, int64_t processors) : powercap_(std::move(powercap)), processors_(processors) {}

  void use(const EnergyUse& use);
  // NVML's reading for all the GPUs together, which holds until the next. Empty if there is none.
  void set_gpu_watts(std::optional<double> watts) { gpu_watts_ = watts; }
  // Counts the `seconds` since the last call. RAPL's counters wrap within minutes, so calls must be frequent.
  void advance(double seconds);
  // By kEnergySources.
  const std::map<std::string, double>& joules() const { return joules_; }

 private:
  // The joules since the last call; empty at the first, and where a counter cannot be read.
  std::optional<double> read_rapl();

  Path powercap_;
  int64_t processors_;
  EnergyUse use_;
  double rated_gpu_watts_ = 0;
  std::optional<double> gpu_watts_;
  std::map<Path, double> microjoules_;  // by zone, as last read
  std::map<std::string, double> joules_;
};

}  // namespace keel
