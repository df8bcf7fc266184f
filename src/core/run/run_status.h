// status.json: how a run is doing, as its supervisor last wrote it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/base/json_fwd.h"
#include "core/run/run_folder.h"

namespace keel {

struct RankStatus {
  int64_t rank = 0;
  std::string host;
  int64_t pid = 0;
};

struct RunStatus {
  std::string state = "queued";  // "running", "finished", "stopped", "failed"
  std::string reason;            // why it failed
  int64_t step = 0;
  int64_t steps = 0;
  int64_t restarts = 0;           // automatic ones
  double wall_seconds = 0;        // over all the times it was started
  double kept_seconds = 0;        // in steps that were not redone
  std::vector<int64_t> peak_tensor_bytes;  // of each rank since it was last started; 0 if unknown
  std::vector<RankStatus> ranks;

  double effective_time() const;
};

// As stored; the defaults if nothing is.
RunStatus read_run_status(const RunFolder& run);
void write_run_status(const RunFolder& run, const RunStatus& status);

// The run now: the stored status, brought up to date with the newest step and with whether its supervisor
// lives.
Json current_status(const RunFolder& run);

}  // namespace keel
