// A seeded workload. docs/workloads.md has the mix.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "base/hash.h"
#include "simulate/workload/workload.h"

namespace keel::sim {
namespace {

constexpr int kTeams = 12;
constexpr int kUsersOfTeam = 16;
constexpr Time kFirstSubmission = 1704067200;  // Monday, 1 January 2024
constexpr double kLongestSeconds = 14 * kDay;

struct Kind {
  std::string_view name;
  double share;  // of the jobs
  int64_t smallest;
  int doublings;
  double median_seconds;
  double spread;  // of the logarithm
  int teams;      // the first so many submit it
};

class Rng {
 public:
  explicit Rng(uint64_t seed) : key_(random_bits(seed, 0)) {}

  double uniform() { return unit_interval(random_bits(key_, counter_++)); }
  double exponential() { return -std::log1p(-uniform()); }
  double normal() {
    const double radius = std::sqrt(2 * exponential());
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }
  // From 0 to count - 1, the low ones more often.
  int skewed(int count) { return static_cast<int>(std::pow(uniform(), 2) * count); }

 private:
  uint64_t key_;
  uint64_t counter_ = 0;
};

// People ask for a round figure, well above what they need.
int32_t round_limit(double seconds) {
  for (const int minutes : {10, 30, 60, 120, 240, 480, 720, 1440, 2880, 5760, 10080}) {
    if (minutes * 60 >= seconds) return minutes * 60;
  }
  return static_cast<int32_t>(kLongestSeconds);
}

}  // namespace

Workload generate_workload(int64_t jobs, int64_t devices, double pretraining, uint64_t seed) {
  const auto whole = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(devices)));
  const double others = 1 - pretraining;
  const std::array<Kind, 4> kinds = {{
      {"pretrain", pretraining, std::max<int64_t>(1, whole / 32), 3, 8.0 * kHour, 1.0, 3},
      {"finetune", 0.25 * others, 4, 4, 30 * 60, 1.2, kTeams},
      {"quantize", 0.10 * others, 1, 3, 20 * 60, 0.8, kTeams},
      {"evaluate", 0.65 * others, 1, 3, 3 * 60, 1.3, kTeams},
  }};
  Workload workload;
  workload.jobs.resize(jobs);
  Rng rng(seed);
  std::vector<double> arrivals;
  arrivals.reserve(jobs);
  double device_seconds = 0;
  for (TraceJob& job : workload.jobs) {
    const Kind* kind = kinds.data();
    for (double rest = rng.uniform(); kind != &kinds.back() && (rest -= kind->share) >= 0;) ++kind;
    job.devices = static_cast<int32_t>(std::min(kind->smallest << rng.skewed(kind->doublings + 1), whole));
    job.slots = job.devices;
    job.run = static_cast<int32_t>(
        std::clamp(kind->median_seconds * std::exp(kind->spread * rng.normal()), 10.0, kLongestSeconds));
    job.limit = round_limit(job.run * (1.1 + rng.exponential()));
    const int team = rng.skewed(kind->teams);
    job.group = workload.groups.number(fmt::format("team{:02}", team + 1));
    job.user =
        workload.users.number(fmt::format("user{:03}", team * kUsersOfTeam + rng.skewed(kUsersOfTeam) + 1));
    job.queue = workload.queues.number(kind->name);
    workload.set_id(job, std::to_string(arrivals.size() + 1));
    arrivals.push_back(arrivals.empty() ? 0 : arrivals.back() + rng.exponential());
    device_seconds += static_cast<double>(job.run) * job.devices;
  }
  const double span_seconds = device_seconds / (kGeneratedLoad * static_cast<double>(devices));
  for (int64_t i = 1; i < jobs; ++i)
    workload.jobs[i].submit = std::llround(arrivals[i] / arrivals.back() * span_seconds);
  for (TraceJob& job : workload.jobs) job.submit += kFirstSubmission;
  return workload;
}

}  // namespace keel::sim
