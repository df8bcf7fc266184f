#include "scheduler/listing/cluster_view.h"

#include <numeric>

#include "scheduler/listing/fields.h"

namespace keel {
namespace {

// The first reason, in lower case, without the names of hosts, users and limits, which can be called
// anything.
std::string bare_reason(std::string_view words) {
  std::string bare;
  int depth = 0;
  for (const char c : words.substr(std::min(words.find_first_not_of("( "), words.size()))) {
    if (depth == 0 && (c == ',' || c == ':' || c == ';')) break;
    if (c == '(' || c == '<') ++depth;
    if (depth == 0) bare += c;
    if (depth > 0 && (c == ')' || c == '>')) --depth;
  }
  return lower_case(bare);
}

}  // namespace

std::string_view pending_reason(std::string_view words) {
  // Slurm's codes and then phrases of LSF's. The first rule that matches holds.
  static const std::vector<std::pair<std::string_view, Words>> kRules = {
      {"dependency", {"dependency"}},
      {"held", {"held", "jobhold", "while pending"}},
      {"begin_time", {"begintime", "start time"}},
      {"array_limit", {"jobarraytasklimit", "job array has reached"}},
      {"nodes_unavailable",
       {"reqnodenotavail", "nodedown", "nodes required for job", "closed by lsf admin", "locked by lsf admin",
        "load information unavailable", "unreachable", "unable to reach"}},
      {"queue_closed", {"partitiondown", "partitioninactive", "queue is inactivated"}},
      {"resources", {"resource reservation"}},
      {"reservation", {"reservation"}},
      {"licenses", {"licens"}},
      {"priority", {"priority"}},
      {"resources",
       {"not enough", "requirement", "no suitable host", "load threshold", "beyond threshold",
        "exclusive job"}},
      {"limit", {"limit", "qos", "assoc", "max"}},
      {"resources", {"resources"}},
      {"new", {"none", "new job"}},
  };
  const std::string lower = bare_reason(words);
  // LSF's words for a full host. Those for a quota say whose it is.
  if (lower == "job slot limit reached") return "resources";
  for (const auto& [reason, phrases] : kRules) {
    for (const std::string_view phrase : phrases) {
      if (contains(lower, phrase)) return reason;
    }
  }
  return "other";
}

bool is_kept_waiting(const JobInfo& job) {
  return job.state == "pending" && job.reason != "dependency" && job.reason != "held" &&
         job.reason != "begin_time" && job.reason != "array_limit";
}

GpusByNode whole_nodes(const JobInfo& job, const Listing<NodeInfo>& nodes) {
  int64_t gpus = 0;
  for (const std::string& name : job.nodes) {
    const NodeInfo* node = nodes.find(name);
    if (node == nullptr || node->gpus.total > 256) return {};
    gpus += node->gpus.total;
  }
  GpusByNode placement;
  if (gpus == 0 || gpus != job.gpus) return placement;
  for (const std::string& name : job.nodes) {
    std::vector<int>& indices = placement[name];
    indices.resize(nodes.find(name)->gpus.total);
    std::iota(indices.begin(), indices.end(), 0);
  }
  return placement;
}

std::string short_host(std::string_view name) { return std::string(name.substr(0, name.find('.'))); }

}  // namespace keel
