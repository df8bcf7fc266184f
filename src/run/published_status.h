// The small file by which a run tells the site's exporter of itself. It lies in a folder that all users
// share, as they do /tmp, so it names no path, and its reader trusts nothing in it.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "run/run_folder.h"

namespace keel {

// Names the shared folder, unless the recipe's monitor.status_folder does.
inline constexpr const char* kStatusFolderVariable = "KEEL_STATUS_FOLDER";
// A running run writes this often, whatever it is doing. One whose file has grown old was killed.
inline constexpr double kPublishSeconds = 3;
inline constexpr int64_t kMostPublishedBytes = 512 << 10;
inline constexpr size_t kMostPublishedHosts = 4096;

// All the values and keys that the reader gives, so that they can be labels. A key that it does not know is
// added to "other".
inline constexpr auto kRunStates =
    std::to_array<std::string_view>({"queued", "running", "finished", "stopped", "failed"});
inline constexpr auto kStepParts =
    std::to_array<std::string_view>({"compute", "communication", "bubble", "other"});
inline constexpr auto kRestartCauses = std::to_array<std::string_view>(
    {"crash", "error", "lost", "hang", "straggler", "corruption", "spike", "diverged", "other"});
inline constexpr auto kLossCauses = std::to_array<std::string_view>(
    {"starting", "detecting", "saving", "validating", "checking", "exporting", "redoing", "other"});
inline constexpr auto kEnergySources = std::to_array<std::string_view>({"nvml", "rapl", "estimate", "other"});

// Names that end in _at are seconds since 1970. What is not known is empty. Numbers are finite, not negative.
struct PublishedStatus {
  std::string run;        // its folder's name: a user's text, in UTF-8
  std::string scheduler;  // "slurm", "lsf", or empty outside a job
  std::string job_id;     // SLURM_JOB_ID or LSB_JOBID
  std::string state = "running";
  double written_at = 0;

  // Of the whole run, over all its jobs.
  int64_t step = 0;
  int64_t steps = 0;
  int64_t tokens = 0;
  std::optional<double> last_step_at;
  std::optional<double> expected_end_at;
  std::optional<double> loss;
  std::optional<double> validation_loss;
  std::optional<double> tokens_per_second;
  std::optional<double> mfu;
  std::optional<double> expert_load;
  std::map<std::string, double> step_seconds;  // of the last step, by kStepParts; they add up to it
  int64_t stragglers = 0;                      // ranks that were found slow since the ranks were started
  std::optional<double> last_checkpoint_at;
  std::optional<double> checkpoint_interval_seconds;  // expected
  std::map<std::string, double> restarts;             // by kRestartCauses
  double effective_time = 0;                          // 0 to 1

  // Those that it trains on, or last did.
  int64_t devices = 0;  // ranks
  bool has_gpus = false;
  std::vector<std::string> hosts;

  // Of this run in this job, in seconds of the clock and not of devices. They count from `counted_since_at`,
  // go on when the job is requeued, and never fall while that time stays the same. So a step's time is
  // unsaved at first, and is kept once a checkpoint holds it, or lost to "redoing" if a failure comes first.
  double counted_since_at = 0;
  double kept_seconds = 0;
  std::map<std::string, double> lost_seconds;   // by kLossCauses
  std::map<std::string, double> energy_joules;  // by kEnergySources; their sum is the whole
  double unsaved_seconds = 0;                   // no counter: it falls at each checkpoint
};

// "slurm-4711-HASH.json", or outside a job "local-HASH.json". The hash is of the run's path, as one job may
// hold several runs. Other files in the folder do not end in .json.
std::string published_name(const RunFolder& run, const PublishedStatus& status);
// The copy in the run's own folder.
inline Path published_copy(const RunFolder& run) { return run.path() / "published.json"; }

std::string published_text(const PublishedStatus& status);
// Atomic, and readable by all whatever the umask. It does not wait for the disk.
void write_published_status(const Path& file, const PublishedStatus& status);

// Both refuse what is too large, from a newer Keel, or has a field of the wrong type or out of range.
PublishedStatus parse_published_status(std::string_view text, const Path& place);
// Also refuses a link, a pipe or a device. `owner` gets the file's user id, by which a caller can tell
// whether the job that it names is its writer's.
PublishedStatus read_published_status(const Path& file, int64_t* owner = nullptr);

}  // namespace keel
