#include "scheduler/kubernetes/listing/group.h"

#include <algorithm>

namespace keel::k8s {

bool Group::settle() {
  const std::string_view failure = last_failure.second;
  // A Job whose pods have just gone is ended without an outcome, until it gives one or makes new pods.
  const bool is_waiting = is_held_back || unplaced_pods > 0 || (ended_pods == 0 && !has_had_pods);
  Size size = wanted;
  if (verdict.empty() && !job.nodes.empty()) {
    job.state = "running";
    job.awaited_gpus = static_cast<int64_t>(unplaced.gpus);
    size = placed;
  } else if (verdict.empty() && is_waiting) {
    const bool lacks_pods = !is_held_back && unplaced_pods == 0;
    // They are counted under their own controller.
    if (lacks_pods && may_hide_pods) return false;
    job.state = lacks_pods && admitted_at > 0 ? "running" : "pending";
    job.start_at = lacks_pods ? admitted_at : 0;
    // Suspending a job makes its pods fail.
    if (job.outcome.empty() && !is_held_back) job.outcome = failure;
    if (job.reason.empty()) job.reason = "new";
    if (!is_declared) size = unplaced;
  } else {
    job.state = "ended";
    if (!verdict.empty() || job.outcome != "cancelled") job.outcome = verdict;
    if (!is_declared) job.outcome = failure.empty() ? "completed" : "failed";
    if (job.outcome == "failed" && !failure.empty()) job.outcome = failure;
    job.start_at = first_start_at;
    if (verdict.empty()) job.end_at = last_end_at;
    if (!is_declared) size = ended;
  }
  for (std::vector<std::string>* names : {&job.nodes, &job.gpu_pods}) {
    std::ranges::sort(*names);
    names->erase(std::unique(names->begin(), names->end()), names->end());
  }
  job.node_count = std::ssize(job.nodes);
  job.gpus = static_cast<int64_t>(std::min(size.gpus, 1e8));
  job.cpus = size.cpus;
  if (job.queue.empty()) job.queue = "none";
  return is_batch || job.gpus + job.awaited_gpus > 0;
}

}  // namespace keel::k8s
