#pragma once

#include "scheduler/kubernetes/listing/objects.h"

namespace keel::k8s {

struct Size {
  double cpus = 0;
  double gpus = 0;

  void add(const Request& pod, double times = 1) {
    cpus += times * pod.cpus;
    for (const auto& [model, count] : pod.gpus) gpus += times * count;
  }
};

// A job, while its objects are being read.
struct Group {
  JobInfo& job;
  bool is_batch = false;      // a job even without GPUs
  bool is_declared = false;   // by a Job or a Workload, which will say how it ended
  bool is_held_back = false;  // from having pods, for the job's `reason`
  bool has_workload = false;
  bool has_had_pods = false;   // by its Job's status, which lags behind them
  bool may_hide_pods = false;  // behind controllers that are not listed
  double admitted_at = 0;      // of a Workload that no object owns
  std::string_view verdict;
  Size wanted;
  // Its pods: those that hold a node, wait for one, or have ended.
  Size placed, unplaced, ended;
  int64_t unplaced_pods = 0;
  int64_t ended_pods = 0;
  double first_start_at = 0;
  double last_end_at = 0;
  std::pair<double, std::string_view> last_failure;  // when the pod was made, and the outcome

  // Decides the job's state. Returns false if the group is no job.
  bool settle();
};

}  // namespace keel::k8s
