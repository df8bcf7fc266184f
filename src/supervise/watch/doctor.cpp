#include "supervise/watch/doctor.h"

#include <algorithm>
#include <map>

#include "base/console.h"
#include "base/error.h"
#include "base/system.h"
#include "scheduler/scheduler.h"
#include "supervise/launch/worker_client.h"

namespace keel {
namespace {

class Doctor {
 public:
  explicit Doctor(const DoctorOptions& options) : options_(options) {}

  Json report() {
    std::string stage = "install";
    try {
      place_ranks();
      for (const Precision precision : {Precision::kFp32, Precision::kBf16}) {
        stage = "devices";
        DeviceRequest request = options_.device;
        request.precision = precision;
        WorkerClient workers(count_, hosts_, request.threads);
        workers.open_devices(request);
        const std::string label = precision == Precision::kFp32 ? ", fp32" : ", bf16";
        add_from_ranks(workers, CheckSuite::kThorough, label);
        // Each is measured in what it is likely to train in.
        if (workers.devices().front().is_cpu != (precision == Precision::kFp32)) continue;
        describe(workers);
        time_devices(workers);
        stage = "collectives";
        if (count_ > 1) time_connections(workers);
      }
    } catch (const RankFailure& error) {
      checks_.push_back({stage, false, error.what()});
    } catch (const LaunchFailure& error) {
      checks_.push_back({"launch", false, error.what()});
    }
    Json checks = Json::array();
    for (const auto& [name, ok, detail] : checks_)
      checks.push_back({{"name", name}, {"ok", ok}, {"detail", detail}});
    return {{"ok", std::ranges::all_of(checks_, &Check::ok)},
            {"checks", checks},
            {"devices", devices_},
            {"links", links_}};
  }

 private:
  void place_ranks() {
    if (options_.hosts) {
      hosts_ = read_hosts(*options_.hosts);
    } else if (const Scheduler* scheduler = enclosing_scheduler()) {
      for (const std::string& name : scheduler->hosts()) hosts_.push_back({name});
    }
    WorkerClient first(1, hosts_.empty() ? hosts_ : std::vector(1, Host{hosts_.front().name, 1}), 1);
    const DeviceFacts device = first.open_devices(options_.device).front();
    const int64_t on_cpu = hosts_.size() > 1 ? 1 : 2;
    const int64_t each = options_.ranks.value_or(device.is_cpu ? on_cpu : device.devices);
    count_ = hosts_.empty() ? each : 0;
    for (Host& host : hosts_) count_ += host.ranks = host.ranks > 0 && !options_.ranks ? host.ranks : each;
    checks_.push_back(
        {"install", true,
         fmt::format("keel-worker in {} runs; {}", program_folder(),
                     mpirun_program().empty() ? "built without MPI" : "MPI is " + mpirun_program())});
  }

  void describe(const WorkerClient& workers) {
    const DeviceFacts& device = workers.devices().front();
    const bool is_blind = !device.is_cpu && !workers.facts().front().reads_kernel_log;
    std::string detail = fmt::format("{} x {}", count_, device.description);
    if (is_blind)
      detail += "; the kernel's log is not readable, so failures will lack their Xid (see KEEL_KERNEL_LOG)";
    checks_.insert(checks_.begin() + 1, {"devices", true, detail});
  }

  // A check that all ranks pass is listed once.
  void add_from_ranks(WorkerClient& workers, CheckSuite suite, const std::string& label) {
    const std::vector<std::vector<Check>> all = workers.ask(RunChecks{suite});
    for (size_t i = 0; i < all.front().size(); ++i) {
      const size_t before = checks_.size();
      for (int64_t rank = 0; rank < std::ssize(all); ++rank) {
        const Check& check = all[rank].at(i);
        if (!check.ok)
          checks_.push_back({check.name + label, false, workers.name(rank) + ": " + check.detail});
      }
      if (checks_.size() == before) checks_.push_back({all[0][i].name + label, true, all[0][i].detail});
    }
  }

  // Sorts the entries by `rate`, the slowest first, and marks those far below the median of their `kind`.
  void rank_by(Json& entries, const char* rate, const char* name, const char* unit, double least_share) {
    std::ranges::sort(entries.get_ref<Json::array_t&>(), {},
                      [&](const Json& entry) { return entry.at(rate).get<double>(); });
    std::map<std::string, std::vector<double>> rates;
    for (const Json& entry : entries) rates[entry.value("kind", "")].push_back(entry.at(rate));
    int64_t slow = 0;
    for (Json& entry : entries) {
      const std::vector<double>& peers = rates[entry.value("kind", "")];
      entry["slow"] = entry.at(rate).get<double>() < least_share * peers[peers.size() / 2];
      slow += entry["slow"].get<bool>() ? 1 : 0;
    }
    std::string detail = fmt::format("{:.1f} to {:.1f} {}", entries.front().at(rate).get<double>(),
                                     entries.back().at(rate).get<double>(), unit);
    if (slow > 0) detail += fmt::format("; {} below {:.0f}% of the median", slow, 100 * least_share);
    checks_.push_back({name, slow == 0, detail});
  }

  // CPUs that other programs share differ far more than accelerators.
  static double least_share(WorkerClient& workers) { return workers.devices().front().is_cpu ? 0.3 : 0.8; }

  void time_devices(WorkerClient& workers) {
    const int64_t side = workers.devices().front().is_cpu ? 768 : 8192;
    const std::vector<double> seconds = workers.ask(TimeLinear{side, side, side});
    for (int64_t rank = 0; rank < count_; ++rank) {
      devices_.push_back({{"rank", rank},
                          {"host", workers.facts()[rank].host},
                          {"device", workers.devices()[rank].address},
                          {"gflops", 6e-9 * static_cast<double>(side * side * side) / seconds[rank]}});
    }
    rank_by(devices_, "gflops", "speed of devices", "GFLOP/s", least_share(workers));
  }

  // Each rank with its neighbour on the host, and with the ranks in its place on the next host and the one
  // before.
  static std::vector<std::pair<int64_t, int64_t>> choose_links(const std::vector<RankFacts>& facts) {
    std::vector<std::pair<int64_t, int64_t>> links;
    std::map<int64_t, std::vector<int64_t>> rails;
    for (int64_t rank = 0; rank < std::ssize(facts); ++rank) {
      if (facts[rank].local_rank > 0) links.emplace_back(rank - 1, rank);
      rails[facts[rank].local_rank].push_back(rank);
    }
    for (const auto& [place, rail] : rails) {
      for (size_t i = 1; i < rail.size(); ++i) links.emplace_back(rail[i - 1], rail[i]);
      if (rail.size() > 2) links.emplace_back(rail.back(), rail.front());
    }
    return links;
  }

  void time_connections(WorkerClient& workers) {
    workers.join({.data = count_});
    add_from_ranks(workers, CheckSuite::kCollectives, "");
    const int64_t bytes = int64_t{workers.devices().front().is_cpu ? 16 : 256} << 20;
    const double gigabytes = 1e-9 * static_cast<double>(bytes);
    // As nccl-tests count it: what each rank must send.
    const double sent = 2 * gigabytes * static_cast<double>(count_ - 1) / static_cast<double>(count_);
    checks_.back().detail +=
        fmt::format("; all-reduce has a bus bandwidth of {:.1f} GB/s",
                    sent / std::ranges::max(workers.ask(TimeCollective{.bytes = bytes})));

    const std::vector<RankFacts>& facts = workers.facts();
    const auto is_within = [&](const auto& link) {
      return facts[link.first].host == facts[link.second].host;
    };
    for (auto left = choose_links(facts); !left.empty();) {
      // Links of one kind that share no rank are timed together.
      std::vector<int64_t> partners(count_, -1);
      std::vector<std::pair<int64_t, int64_t>> timed;
      const bool within = is_within(left.front());
      std::erase_if(left, [&](const auto& link) {
        if (partners[link.first] >= 0 || partners[link.second] >= 0 || is_within(link) != within)
          return false;
        partners[link.first] = link.second;
        partners[link.second] = link.first;
        timed.push_back(link);
        return true;
      });
      const std::vector<double> seconds = workers.ask_each([&](int64_t rank) {
        return TimeCollective{TimeCollective::Kind::kExchange, bytes, partners[rank]};
      });
      for (const auto& [a, b] : timed) {
        links_.push_back({{"ranks", {a, b}},
                          {"hosts", Json::array({facts[a].host, facts[b].host})},
                          {"kind", within ? "within a host" : "between hosts"},
                          {"gb_per_second", gigabytes / std::max(seconds[a], seconds[b])}});
      }
    }
    rank_by(links_, "gb_per_second", "speed of links", "GB/s each way", 0.8 * least_share(workers));
  }

  const DoctorOptions& options_;
  std::vector<Host> hosts_;
  int64_t count_ = 1;
  std::vector<Check> checks_;
  Json devices_ = Json::array();
  Json links_ = Json::array();
};

}  // namespace

Json run_doctor(const DoctorOptions& options) { return Doctor(options).report(); }

}  // namespace keel
