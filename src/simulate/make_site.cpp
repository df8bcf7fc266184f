// The cluster and its failures, from the command's flags.
#include "base/error.h"
#include "base/units.h"
#include "hardware/cluster.h"
#include "simulate/schedule/faults.h"
#include "simulate/study.h"

namespace keel::sim {
namespace {

std::string choose_failures(const StudyOptions& options, Site& site) {
  const std::string source =
      options.failures.value_or(options.cluster || options.mtbf_hours ? "rate" : "none");
  if (options.mtbf_hours) site.model.device_mtbf_hours = *options.mtbf_hours;
  site.fails = source != "none" && (source != "rate" || site.model.device_mtbf_hours > 0);
  if (!site.fails) return "nothing fails (see --failures)";
  if (source == "rate") {
    const double seconds = site.model.mtbf_seconds(site.devices);
    if (seconds < 1)
      refuse("with {} hours between a device's failures, the cluster would have several a second; raise it",
             site.model.device_mtbf_hours);
    return fmt::format("one failure every {}, repaired in {} (see --failures)", format_seconds(seconds),
                       format_seconds(site.model.repair_hours * kHour));
  }
  std::error_code ignored;
  if (!fs::exists(source, ignored) || fs::is_directory(source, ignored))
    refuse(
        "--failures \"{}\" is no file; use rate, none, or a trace of faults such as InfiniteHBD's "
        "fault_trace.json",
        source);
  const auto trace = std::make_shared<const FaultTrace>(read_fault_trace(source, options.fault_nodes));
  site.faults = trace;
  const auto outages = static_cast<double>(trace->outages.size());
  // Checkpoint intervals follow the rate that the trace shows.
  const double device_hours = static_cast<double>(trace->nodes * trace->span) / kHour *
                              (site.devices_per_node > 0 ? site.devices_per_node : 8);
  if (!options.mtbf_hours) site.model.device_mtbf_hours = device_hours / outages;
  return fmt::format(
      "failures replay {} outages in {} days, taken to be those of {} nodes (see --fault-nodes)",
      format_count(std::ssize(trace->outages)), trace->span / kDay, format_count(trace->nodes));
}

}  // namespace

Site make_site(const StudyOptions& options, int64_t stated_devices, std::vector<std::string>& remarks) {
  const Cluster cluster = options.cluster ? load_cluster(*options.cluster) : Cluster();
  const int64_t width = options.devices_per_node.value_or(cluster.devices_per_node);
  const int64_t devices =
      options.devices.value_or(cluster.nodes > 0 ? cluster.nodes * width : stated_devices);
  if (devices == 0)
    refuse("the cluster's size is not known; add --devices N, or a --cluster file with `nodes`");
  if (devices > kMostDevices)
    refuse("{} devices are more than the {} that can be simulated; use fewer", format_count(devices),
           format_count(kMostDevices));
  if (width > 0 && devices % width != 0) {
    refuse("{} devices do not fill nodes of {}; use --devices {}", devices, width, round_up(devices, width));
  }
  Site site = {static_cast<int32_t>(devices), static_cast<int32_t>(width),
               static_cast<int32_t>(cluster.nodes_per_rack), cluster.failures};
  site.seed = options.seed;
  std::string layout = width == 0 ? "in one pool, without nodes (see --devices-per-node)"
                                  : fmt::format("in nodes of {}", width);
  if (site.nodes_per_rack > 0) layout += fmt::format(", {} nodes a rack", site.nodes_per_rack);
  remarks.push_back(fmt::format("{} devices {}", format_count(devices), layout));
  remarks.push_back(choose_failures(options, site));
  return site;
}

}  // namespace keel::sim
