#include "supervise/drill/fault_injector.h"

#include <algorithm>
#include <csignal>
#include <fstream>
#include <sstream>

#include "base/console.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/suggest.h"

namespace keel {

FaultMix parse_fault_mix(const std::string& text) {
  // The counts of Meta's table, by how each would show: the network, NICs, watchdogs and GPU system
  // processors as a freeze, heat as slowness, silent corruption as flipped bits, SSDs as a damaged
  // checkpoint, the rest as a kill.
  if (text == "meta")
    return {{"kill", 338}, {"freeze", 66}, {"slow", 6}, {"flip", 3}, {"glitch", 3}, {"damage", 3}};
  const std::vector<std::string> kinds = {"kill", "freeze", "slow", "flip", "glitch", "break", "damage"};
  FaultMix mix;
  std::istringstream entries(text);
  for (std::string entry; std::getline(entries, entry, ',');) {
    const size_t colon = entry.find(':');
    std::string kind;
    std::string more;
    double weight = 0;
    std::istringstream(entry.substr(0, colon)) >> kind >> more;
    std::istringstream(colon == std::string::npos ? "1" : entry.substr(colon + 1)) >> weight >> more;
    if (std::ranges::count(kinds, kind) == 0 || weight <= 0 || weight > 1e9 || !more.empty()) {
      refuse(R"(--faults: cannot read "{}"; use meta, or a list such as kill:3,freeze:1 of {})", entry,
             list_choices(kinds));
    }
    mix[kind] += weight;
  }
  if (mix.empty()) refuse("--faults names none; use meta, or a list such as kill:3,freeze:1");
  return mix;
}

FaultInjector::FaultInjector(RunFolder run, FaultMix mix, double every_seconds, uint64_t seed)
    : run_(std::move(run)),
      mix_(std::move(mix)),
      every_seconds_(every_seconds),
      random_(seed),
      next_kind_(draw_kind()) {}

std::string FaultInjector::draw_kind() {
  double total = 0;
  for (const auto& entry : mix_) total += entry.second;
  double left = total * unit_interval(random_());
  for (const auto& [kind, weight] : mix_) {
    left -= weight;
    if (left < 0) return kind;
  }
  return mix_.rbegin()->first;
}

void FaultInjector::inject_if_due(WorkerClient& workers, int64_t step, double step_seconds) {
  if (!since_start_) since_start_.emplace();
  if (!is_due()) return;
  const auto rank = static_cast<int64_t>(random_() % workers.facts().size());
  const double now = unix_seconds();
  if (!inject(workers, next_kind_, rank,
              std::min(step_seconds, every_seconds_ / 10) * unit_interval(random_())))
    return;
  note("drill: {} on {}", next_kind_, workers.name(rank));
  injections_.push_back({std::exchange(next_kind_, draw_kind()), rank, step, now});
}

bool FaultInjector::inject(WorkerClient& workers, const std::string& kind, int64_t rank,
                           double delay_seconds) {
  if (kind == "damage" && !damage_checkpoint()) return false;
  const auto signal = [&](std::vector<SendSignals::Signal> signals) {
    workers.send(rank, Packet::of(SendSignals{std::move(signals)}));
  };
  const auto flip = [&](InjectFault::Target target) {
    const uint64_t seed = random_();
    // A lasting fault is one that matters: the highest bit of the exponent.
    const bool lasts = target == InjectFault::Target::kEveryProduct;
    workers.ask(InjectFault{rank, target, random_bits(seed, 0), lasts ? 30 : static_cast<int>(seed % 32),
                            lasts ? 0 : static_cast<int64_t>(random_bits(seed, 1) % 16)});
  };
  // Only a restart reads a checkpoint.
  if (kind == "damage") signal({{0, SIGKILL}});
  if (kind == "kill" || kind == "freeze") signal({{delay_seconds, kind == "kill" ? SIGKILL : SIGSTOP}});
  if (kind == "flip") flip(InjectFault::Target::kWeight);
  if (kind == "glitch") flip(InjectFault::Target::kOneProduct);
  if (kind == "break") flip(InjectFault::Target::kEveryProduct);
  if (kind == "slow") {
    // It runs for a fifth of the time, through most of the interval.
    constexpr double kPeriodSeconds = 0.025;
    std::vector<SendSignals::Signal> signals;
    for (int64_t i = 0; i < std::llround(std::min(0.8 * every_seconds_, 600.0) / kPeriodSeconds); ++i) {
      const double start = static_cast<double>(i) * kPeriodSeconds;
      signals.insert(signals.end(), {{start, SIGSTOP}, {start + 0.8 * kPeriodSeconds, SIGCONT}});
    }
    signal(signals);
  }
  return true;
}

// The newest, once there is another to fall back on, and no newer one is being written.
bool FaultInjector::damage_checkpoint() {
  const std::vector<int64_t> steps = run_.checkpoint_steps();
  const auto is_unfinished = [](const fs::directory_entry& entry) {
    return entry.path().filename().native().starts_with('.');
  };
  if (steps.size() < 2 || std::ranges::any_of(fs::directory_iterator(run_.checkpoints()), is_unfinished))
    return false;
  const Path file = run_.checkpoint(steps.back()) / "moment1-00000.safetensors";
  if (random_() % 2 == 0) {
    fs::resize_file(file, fs::file_size(file) / 2);
    return true;
  }
  std::fstream bytes(file, std::ios::in | std::ios::out | std::ios::binary);
  const int last = bytes.seekg(-1, std::ios::end).get();
  bytes.seekp(-1, std::ios::end).put(static_cast<char>(last ^ 1));
  return true;
}

}  // namespace keel
