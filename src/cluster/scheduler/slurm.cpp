#include <fmt/ranges.h>

#include <cmath>
#include <sstream>

#include "cluster/scheduler/scheduler.h"
#include "core/base/console.h"
#include "core/base/error.h"
#include "core/base/subprocess.h"
#include "core/base/system.h"

namespace keel {
namespace {

// In a directive, sbatch takes the character after a backslash as it is.
std::string quoted(const std::string& text) {
  std::string word = "\"";
  for (const char c : text) word += c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
  return word + '"';
}

std::string commas(const std::vector<std::string>& names) { return fmt::to_string(fmt::join(names, ",")); }

// [[DAYS-]HOURS:]MINUTES:SECONDS, or a word such as UNLIMITED.
std::optional<double> parse_time_left(const std::string& text) {
  if (text.find(':') == std::string::npos || text.find_first_not_of("0123456789:-") != std::string::npos)
    return {};
  const size_t dash = text.find('-');
  double seconds = 0;
  std::istringstream clock(text.substr(dash + 1));
  for (std::string part; std::getline(clock, part, ':');)
    seconds = 60 * seconds + std::strtod(part.c_str(), nullptr);
  return seconds + (dash == std::string::npos ? 0 : 86400 * std::strtod(text.c_str(), nullptr));
}

class Slurm : public Scheduler {
 public:
  std::string name() const override { return "slurm"; }

  std::vector<std::string> directives(const JobRequest& request) const override {
    const JobRecipe& job = request.job;
    std::vector<std::string> options = {"--job-name=" + quoted(job.name),
                                        fmt::format("--nodes={}", job.nodes.value_or(1) + job.spares),
                                        fmt::format("--ntasks-per-node={}", request.ranks_per_node),
                                        "--output=keel-%j.log", "--open-mode=append"};
    if (request.threads) options.push_back(fmt::format("--cpus-per-task={}", *request.threads));
    if (job.gpus_per_node > 0) options.push_back(fmt::format("--gres=gpu:{}", job.gpus_per_node));
    if (!job.account.empty()) options.push_back("--account=" + quoted(job.account));
    if (!job.queue.empty()) options.push_back("--partition=" + quoted(job.queue));
    if (job.seconds) {
      const int64_t minutes = std::llround(std::ceil(*job.seconds / 60));
      options.push_back(fmt::format("--time={}:{:02}:00", minutes / 60, minutes % 60));
    }
    if (job.continuation == "requeue") options.emplace_back("--requeue");
    if (job.continuation == "none") options.emplace_back("--no-requeue");
    // Otherwise Slurm ends the job with its first lost node.
    options.emplace_back("--no-kill");
    options.insert(options.end(), job.options.begin(), job.options.end());
    for (std::string& option : options) option.insert(0, "#SBATCH ");
    return options;
  }

  std::string submit(const Submission& submission) const override {
    std::vector<std::string> command = {"sbatch", "--parsable"};
    if (!submission.after.empty()) command.push_back("--dependency=afterany:" + submission.after);
    if (!submission.after.empty() && !all_excluded(submission.excluded).empty())
      command.push_back("--exclude=" + all_excluded(submission.excluded));
    const CommandResult result =
        run_command(command, kSchedulerSeconds, submission.script, submission.folder);
    // "ID" or "ID;CLUSTER", after whatever the site prints.
    std::string id;
    std::istringstream lines(result.output);
    for (std::string line; std::getline(lines, line);) {
      line.erase(std::min(line.find(';'), line.size()));
      if (!line.empty() && line.find_first_not_of("0123456789") == std::string::npos) id = line;
    }
    if (!result.ok || id.empty()) fail("the job was not queued: {}", result.complaint);
    return id;
  }

  std::optional<bool> is_alive(const std::string& job) const override {
    // Without --states, squeue leaves out jobs that have ended.
    const CommandResult result =
        run_command({"squeue", "--noheader", "--jobs=" + job, "--format=%T"}, kSchedulerSeconds);
    if (result.ok) return !result.output.empty() && !result.output.starts_with("CANCELLED");
    if (result.complaint.find("Invalid job id") != std::string::npos) return false;
    return {};
  }

  void cancel(const std::string& job) const override {
    if (const CommandResult result = run_command({"scancel", job}, kSchedulerSeconds); !result.ok)
      fail("job {} was not cancelled: {}", job, result.complaint);
  }

  std::string own_job() const override {
    return environment("SLURM_JOB_NODELIST") ? environment("SLURM_JOB_ID").value_or("") : "";
  }

  // Slurm takes a lost node off the job's list, but cannot change its environment.
  std::vector<std::string> hosts() const override {
    const std::string now = field("%N");
    return expand_host_list(now.empty() ? environment("SLURM_JOB_NODELIST").value_or("") : now);
  }

  std::optional<double> seconds_left() const override {
    if (const std::string left = field("%L"); !left.empty()) return parse_time_left(left);
    const std::optional<std::string> end = environment("SLURM_JOB_END_TIME");
    return end ? std::optional(std::strtod(end->c_str(), nullptr) - unix_seconds()) : std::nullopt;
  }

  bool is_being_evicted() const override {
    const std::string time = fact("PreemptTime");
    return (!time.empty() && std::isdigit(static_cast<unsigned char>(time.front())) != 0) ||
           fact("Reason") == "TimeLimit";
  }

  std::string requeue(const std::vector<std::string>& excluded) const override {
    const CommandResult result = run_command({"scontrol", "requeue", own_job()}, kSchedulerSeconds);
    // A preemption may have requeued it already.
    if (!result.ok && result.complaint.find("pending execution") == std::string::npos)
      return result.complaint;
    if (excluded.empty()) return {};
    const CommandResult update =
        run_command({"scontrol", "update", "JobId=" + own_job(), "ExcNodeList=" + all_excluded(excluded)},
                    kSchedulerSeconds);
    if (!update.ok) warn("the job may get {} again: {}", commas(excluded), update.complaint);
    return {};
  }

  std::vector<std::string> on_each(const std::vector<std::string>& hosts,
                                   const std::vector<std::string>& command) const override {
    std::vector<std::string> words = {"srun",
                                      fmt::format("--nodes={}", hosts.size()),
                                      fmt::format("--ntasks={}", hosts.size()),
                                      "--ntasks-per-node=1",
                                      "--nodelist=" + commas(hosts),
                                      "--whole",
                                      "--overlap",
                                      "--cpu-bind=none",
                                      "--export=ALL",
                                      "--kill-on-bad-exit"};
    words.insert(words.end(), command.begin(), command.end());
    return words;
  }

 private:
  // One of the job's that has no blanks.
  std::string fact(const std::string& key) const {
    std::istringstream words(run_command({"scontrol", "show", "job", own_job()}, kSchedulerSeconds).output);
    std::string value;
    // The job's name comes before, and may hold anything.
    for (std::string word; words >> word;) {
      if (word.starts_with(key + "=")) value = word.substr(key.size() + 1);
    }
    return value == "(null)" ? "" : value;
  }

  // With those that this job was to leave out.
  std::string all_excluded(std::vector<std::string> names) const {
    if (std::string earlier = fact("ExcNodeList"); !earlier.empty()) names.push_back(std::move(earlier));
    return commas(names);
  }

  std::string field(const std::string& code) const {
    return first_word_of({"squeue", "--noheader", "--jobs=" + own_job(), "--format=" + code});
  }
};

}  // namespace

const Scheduler& slurm() {
  static const Slurm scheduler;
  return scheduler;
}

}  // namespace keel
