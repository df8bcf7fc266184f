#include "scheduler/kubernetes/listing/jobs.h"

#include <algorithm>
#include <cctype>
#include <memory_resource>

#include "scheduler/kubernetes/listing/group.h"

namespace keel::k8s {
namespace {

void lower_to(double& earliest, double time) {
  if (time > 0 && (earliest <= 0 || time < earliest)) earliest = time;
}

std::string object_id(Field metadata, std::string_view kind, const std::string& name) {
  return text_of(metadata["namespace"]) + "/" + (kind == "Job" ? "" : lower_case(kind) + "/") + name;
}

struct Owner {
  std::string kind;
  std::string id;
};

std::vector<Owner> owners_of(Field metadata, bool only_controller) {
  std::vector<Owner> owners;
  for (const Field& owner : items_of(metadata["ownerReferences"])) {
    if (only_controller && !flag_of(owner["controller"], false)) continue;
    const std::string kind = text_of(owner["kind"]);
    owners.push_back({kind, object_id(metadata, kind, text_of(owner["name"]))});
  }
  return owners;
}

// Without its preamble and its counts, which would make a new series at almost every poll.
std::string steady_words(std::string_view message) {
  message = message.substr(0, std::min(message.find(" preemption:"), message.find(" no new claims")));
  if (const size_t colon = message.find(": "); colon != std::string_view::npos)
    message.remove_prefix(colon + 2);
  std::string words;
  for (const std::string_view word : split_words(message)) {
    if (std::isdigit(static_cast<unsigned char>(word[0])) == 0) (words += words.empty() ? "" : " ") += word;
  }
  return label_text(words);
}

int64_t user_id_in(Field pod_spec) {
  const int64_t of_pod = integer_of(pod_spec["securityContext"]["runAsUser"]).value_or(kAnyUser);
  return integer_of(pod_spec["containers"].at(0)["securityContext"]["runAsUser"]).value_or(of_pod);
}

// What the cluster has done to a pod, if anything.
std::string_view disruption_of(Field status) {
  const Condition target = condition_of(status, "DisruptionTarget");
  if (!target.holds()) return "";
  return target.reason == "PreemptionByScheduler" || target.reason == "EvictionByEvictionAPI" ? "preempted"
                                                                                              : "node_fail";
}

void hold_back(Group& group, std::string_view reason, std::string_view message) {
  group.is_held_back = true;
  group.job.reason = reason;
  group.job.detail = steady_words(message);
}

void note_admission(Field spec, Field status, Group& group) {
  static const PhraseRules kReasons = {
      {"queue_closed",
       {"Inadmissible", "Misconfigured", "Suspended", "doesn't exist", "is inactive", "is stopped"}},
      {"limit", {"quota", "Quota"}}};
  const Condition reserved = condition_of(status, "QuotaReserved");
  if (!flag_of(spec["active"], true)) {
    hold_back(group, "held", "the Workload is not active");
  } else if (reserved.status.empty()) {
    hold_back(group, "priority", "Kueue has not tried it yet");
  } else if (!reserved.holds()) {
    hold_back(group, first_match(kReasons, reserved.reason + " " + reserved.message, "other"),
              reserved.message);
  } else if (!condition_of(status, "Admitted").holds()) {
    hold_back(group, "resources", "its admission checks have not passed");
  }
  if (const Condition evicted = condition_of(status, "Evicted"); evicted.holds()) {
    if (evicted.reason == "Preempted") group.job.outcome = "preempted";
    if (evicted.reason == "NodeFailures") group.job.outcome = "node_fail";
  }
}

void note_ended_pod(Field metadata, Field status, Group& group) {
  ++group.ended_pods;
  std::string_view failure = text_of(status["reason"]) == "DeadlineExceeded" ? "timeout" : "failed";
  for (const Field& container : items_of(status["containerStatuses"])) {
    const Field end = container["state"]["terminated"];
    group.last_end_at = std::max(group.last_end_at, time_of(end["finishedAt"]));
    if (text_of(end["reason"]) == "OOMKilled") failure = "out_of_memory";
  }
  if (text_of(status["phase"]) != "Failed") return;
  if (!group.is_declared && time_of(metadata["deletionTimestamp"]) > 0) failure = "cancelled";
  if (const std::string_view disruption = disruption_of(status); !disruption.empty()) failure = disruption;
  group.last_failure = std::max(group.last_failure, {time_of(metadata["creationTimestamp"]), failure});
}

// It takes Workloads, then Jobs, then pods, so that each finds its owner.
class Grouper {
 public:
  void add_workload(Field metadata, Field spec, Field status) {
    const std::string own_id = object_id(metadata, "Workload", text_of(metadata["name"]));
    const std::vector<Owner> controller = owners_of(metadata, true);
    const std::string id = controller.empty() ? own_id : controller[0].id;
    const bool is_of_job = !controller.empty() && controller[0].kind == "Job";
    if (!is_of_job) group_ids_[own_id] = id;
    // The pods of a pod group all own its Workload.
    const std::vector<Owner> owners = owners_of(metadata, false);
    for (const Owner& owner : owners) {
      if (owner.id != id) group_ids_[owner.id] = id;
    }
    // Of a job that has been resized, the earlier Workloads have finished.
    const Condition finished = condition_of(status, "Finished");
    if (finished.holds() && groups_.contains(label_text(id))) return;
    groups_.erase(label_text(id));
    listing_.items.erase(label_text(id));
    Group& group = group_of(id, metadata);
    group.is_batch = group.is_declared = group.has_workload = true;
    group.may_hide_pods = !controller.empty() && !is_of_job;
    if (owners.empty()) group.admitted_at = condition_of(status, "Admitted").since;
    group.job.queue = label_text(text_of(spec["queueName"]));
    if (const Condition requeued = condition_of(status, "Requeued"); requeued.holds())
      group.job.waiting_since = requeued.since;
    for (const Field& set : items_of(spec["podSets"]))
      group.wanted.add(request_of(set["template"]["spec"]),
                       static_cast<double>(integer_of(set["count"]).value_or(1)));
    if (!finished.holds()) return note_admission(spec, status, group);
    group.verdict = finished.reason == "Succeeded" ? "completed" : "failed";
    group.job.end_at = finished.since;
  }

  void add_job(Field metadata, Field spec, Field status) {
    const std::string id = object_id(metadata, "Job", text_of(metadata["name"]));
    for (const Owner& owner : owners_of(metadata, true)) {
      if (owner.kind != "JobSet" && !has_workload(owner.id)) continue;
      group_ids_[id] = group_id(owner.id);
      return;
    }
    Group& group = group_of(id, metadata);
    JobInfo& job = group.job;
    group.is_batch = group.is_declared = true;
    job.user_id = user_id_in(spec["template"]["spec"]);
    if (time_of(metadata["deletionTimestamp"]) > 0) job.outcome = "cancelled";
    if (!group.has_workload) {
      const int64_t pods = std::min(integer_of(spec["parallelism"]).value_or(1),
                                    integer_of(spec["completions"]).value_or(INT32_MAX));
      group.wanted.add(request_of(spec["template"]["spec"]), static_cast<double>(pods));
    }
    if (flag_of(spec["suspend"], false) && !group.is_held_back)
      hold_back(group, job.queue.empty() ? "held" : "new", "the Job is suspended");
    const double started_at = time_of(status["startTime"]);
    if (const auto limit = integer_of(spec["activeDeadlineSeconds"]);
        limit && started_at > 0 && group.verdict.empty())
      job.end_at = started_at + static_cast<double>(*limit);
    group.has_had_pods = integer_of(status["active"]) > 0 || integer_of(status["terminating"]) > 0 ||
                         condition_of(status, "FailureTarget").holds() ||
                         condition_of(status, "SuccessCriteriaMet").holds();
    // Only the Job's own verdict tells a timeout from a failure.
    group.verdict = {};
    if (const Condition complete = condition_of(status, "Complete"); complete.holds()) {
      group.verdict = "completed";
      job.end_at = complete.since;
    } else if (const Condition failed = condition_of(status, "Failed"); failed.holds()) {
      group.verdict = failed.reason == "DeadlineExceeded" ? "timeout" : "failed";
      job.end_at = failed.since;
    }
  }

  void add_pod(Field metadata, Field spec, Field status) {
    const std::string name = text_of(metadata["name"]);
    const std::vector<Owner> controller = owners_of(metadata, true);
    const std::string own_id = object_id(metadata, "Pod", name);
    const std::string id = controller.empty() || has_workload(own_id) ? own_id : controller[0].id;
    const std::string workload =
        object_id(metadata, "Workload", text_of(metadata["annotations"]["kueue.x-k8s.io/workload"]));
    Group& group = group_of(group_id(group_ids_.contains(workload) ? workload : id), metadata);
    JobInfo& job = group.job;
    group.is_batch |= controller.empty() || controller[0].kind == "Job";
    if (const int64_t user_id = user_id_in(spec); user_id != kAnyUser) job.user_id = user_id;

    const Request request = request_of(spec);
    const std::string node = label_text(text_of(spec["nodeName"]));
    const Condition scheduled = condition_of(status, "PodScheduled");
    // A pod that was given its node by hand has no such condition at first.
    const double start_at = scheduled.holds() ? scheduled.since : time_of(metadata["creationTimestamp"]);
    if (!node.empty()) lower_to(group.first_start_at, start_at);
    if (const std::string phase = text_of(status["phase"]); phase == "Succeeded" || phase == "Failed") {
      group.ended.add(request);
      return note_ended_pod(metadata, status, group);
    }
    if (node.empty()) {
      ++group.unplaced_pods;
      group.unplaced.add(request);
      if (group.is_held_back || scheduled.reason.empty()) return;
      job.reason = scheduled.reason == "SchedulingGated" ? "held" : "resources";
      job.detail = steady_words(scheduled.message);
      return;
    }
    group.placed.add(request);
    lower_to(job.start_at, start_at);
    job.nodes.push_back(node);
    if (!request.gpus.empty())
      job.gpu_pods.push_back(label_text(text_of(metadata["namespace"]) + "/" + name));
    if (job.outcome.empty()) job.outcome = disruption_of(status);
    if (job.outcome.empty() && !group.is_declared && time_of(metadata["deletionTimestamp"]) > 0)
      job.outcome = "cancelled";
    NodeUse& use = listing_.use_of_nodes[node];
    use.cpus += request.cpus;
    for (const auto& [model, count] : request.gpus) use.gpus[model] += count;
    use.has_job |= group.is_batch || !request.gpus.empty();
  }

  JobListing finish() {
    for (auto& [label, group] : groups_) {
      if (!group.settle()) listing_.items.erase(std::string(label));
    }
    listing_.has_names_in_ids = true;
    return std::move(listing_);
  }

 private:
  std::string group_id(const std::string& id) const {
    const auto found = group_ids_.find(id);
    return found == group_ids_.end() ? id : found->second;
  }

  bool has_workload(const std::string& id) const {
    const auto found = groups_.find(label_text(group_id(id)));
    return found != groups_.end() && found->second.has_workload;
  }

  Group& group_of(const std::string& id, Field metadata) {
    auto& [label, job] = *listing_.items.try_emplace(label_text(id)).first;
    Group& group = groups_.try_emplace(label, Group{job}).first->second;
    if (job.name.empty()) {
      job.name = label_text(id.substr(id.rfind('/') + 1));
      job.user = job.team = label_text(text_of(metadata["namespace"]));
      job.user_id = kAnyUser;
    }
    if (job.queue.empty()) job.queue = label_text(text_of(metadata["labels"]["kueue.x-k8s.io/queue-name"]));
    if (!group.is_declared) lower_to(job.waiting_since, time_of(metadata["creationTimestamp"]));
    return group;
  }

  // Among the listing's own allocations, the groups would leave holes that cannot be given back.
  std::pmr::monotonic_buffer_resource arena_;
  std::pmr::map<std::string_view, Group> groups_{&arena_};  // by the listing's keys
  std::map<std::string, std::string> group_ids_;  // of the objects that belong to a Workload or a JobSet
  JobListing listing_;
};

}  // namespace

JobListing list_jobs(const QueryRunner& ask) {
  Grouper grouper;
  int64_t skipped =
      for_each_object(ask, "workloads.kueue.x-k8s.io", std::bind_front(&Grouper::add_workload, &grouper));
  skipped += for_each_object(ask, "jobs.batch", std::bind_front(&Grouper::add_job, &grouper));
  skipped += for_each_object(ask, "pods", std::bind_front(&Grouper::add_pod, &grouper));
  JobListing jobs = grouper.finish();
  jobs.skipped = skipped;
  return jobs;
}

}  // namespace keel::k8s
