#include "supervise/watch/doctor.h"

#include "base/console.h"
#include "base/error.h"
#include "base/table.h"
#include "cli/commands.h"

namespace keel {
namespace {

void print_slowest(const Json& entries, const std::vector<std::string>& heading,
                   const std::function<std::vector<std::string>(const Json&)>& row) {
  constexpr size_t kShown = 10;
  if (entries.size() < 2) return;
  std::vector<std::vector<std::string>> rows = {heading};
  for (const Json& entry : entries) {
    const bool is_slow = entry.at("slow");
    if (rows.size() > kShown && !is_slow) continue;
    rows.push_back(row(entry));
    rows.back().emplace_back(is_slow ? "slow" : "");
  }
  fmt::print("\n{}\n", printable(format_table(rows)));
}

void print_report(const Json& report) {
  size_t width = 0;
  for (const Json& check : report.at("checks"))
    width = std::max(width, check.at("name").get<std::string>().size());
  for (const Json& check : report.at("checks")) {
    fmt::print("{:<6} {:<{}} {}\n", check.at("ok") ? "ok" : "FAILED", check.at("name").get<std::string>(),
               width, printable(check.at("detail").get<std::string>()));
  }
  const auto place = [](const Json& rank, const Json& host) {
    return fmt::format("rank {} on {}", rank.dump(), host.get<std::string>());
  };
  print_slowest(report.at("devices"), {"slowest devices", "GFLOP/s", ""}, [&](const Json& device) {
    return std::vector{place(device.at("rank"), device.at("host")), format_count(device.at("gflops"))};
  });
  print_slowest(report.at("links"), {"slowest links", "GB/s", ""}, [&](const Json& link) {
    const Json& ranks = link.at("ranks");
    const Json& hosts = link.at("hosts");
    return std::vector{place(ranks[0], hosts[0]) + " and " + place(ranks[1], hosts[1]),
                       fmt::format("{:.2f}", link.at("gb_per_second").get<double>())};
  });
}

}  // namespace

void add_doctor(CommandLine& line) {
  const auto given = std::make_shared<DoctorOptions>(DoctorOptions{.device = {.threads = 0}});
  const auto json = std::make_shared<bool>();
  line.add("doctor", "Check the installation, devices, kernels and collectives",
           "keel doctor --hosts node1,node2")
      .argument("--device", given->device.device, "What to check (default: the best one present)")
      .choices({"auto", "cpu", "cuda", "xpu"})
      .argument("--kernels", given->device.kernels,
                "Which kernels to check (default: fused where the device has them)")
      .choices({"auto", "fused", "portable"})
      .argument("--collectives", given->device.collectives,
                "\"staged\" passes them through host memory, and \"gloo\" takes Gloo's on the CPU")
      .choices({"auto", "staged", "gloo"})
      .argument("--hosts", given->hosts, "A host file or a list (default: the job's hosts, or this machine)")
      .argument("--ranks", given->ranks, "On each host (default: one an accelerator, or two on the CPU)")
      .range(1, 4096)
      .argument("--threads", given->device.threads, "Of each rank (default: its share of the CPUs)")
      .range(1, 4096)
      .json(*json)
      .run([=] {
        const Json report = run_doctor(*given);
        (*json ? print_json : print_report)(report);
        if (!report.at("ok")) fail("not all checks passed");
      });
}

}  // namespace keel
