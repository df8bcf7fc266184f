// Slurm's text is read where it can be, as its JSON is many times larger and changes shape with the version.
#include <fmt/ranges.h>

#include <algorithm>
#include <ctime>
#include <random>

#include "base/error.h"
#include "layout/hosts.h"
#include "scheduler/listing/cluster_view.h"
#include "scheduler/slurm/tres.h"

namespace keel {
namespace {

SchedulerQuery slurm_query(std::vector<std::string> words, Words means_empty = {}) {
  return {std::move(words), {{"SLURM_TIME_FORMAT", "%s"}, {"SLURM_BITSTR_LEN", "0"}}, std::move(means_empty)};
}

// Slurm escapes nothing, so each field ends in a mark that is drawn anew for every call. squeue gets its
// format by the environment, since any user can read a command line. sinfo cannot, but prints no user's text.
int64_t read_table(const QueryRunner& ask, SchedulerQuery query, const Words& fields,
                   const std::function<bool(const Words&)>& read) {
  std::random_device source;
  const std::string mark = fmt::format("|{:08x}{:04x}", source(), source() & 0xFFFF);
  const std::string format = fmt::format("{}:{}$", fmt::join(fields, ":" + mark + "|,"), mark);
  if (query.words.front() == "squeue") {
    query.variables.emplace_back("SQUEUE_FORMAT2", format);
  } else {
    query.words.push_back("--Format=" + format);
  }
  const std::string separator = mark + "|";
  return read_text_records(ask, query, mark + "$\n", [&](std::string_view record) {
    Words values = split_at(record, separator);
    // A site's wrapper may print a notice first.
    values[0].remove_prefix(values[0].rfind('\n') + 1);
    return values.size() == fields.size() && !contains(values.back(), mark) && read(values);
  });
}

std::string text_in(std::string_view value) { return value == "(null)" ? "" : label_text(value); }

double time_in(std::string_view text) {
  if (const std::optional<int64_t> seconds = whole_number_in(text)) return static_cast<double>(*seconds);
  std::tm time{};
  if (strptime(std::string(text).c_str(), "%Y-%m-%dT%H:%M:%S", &time) == nullptr) return 0;
  return local_seconds(time);
}

// "1-9:2,20%4"
int64_t tasks_in(std::string_view text) {
  int64_t tasks = 0;
  for (const std::string_view range : split_words(text.substr(0, text.find('%')), ",")) {
    const Words parts = split_words(range, "-:");
    const int64_t step = parts.size() > 2 ? std::max<int64_t>(count_in(parts[2]), 1) : 1;
    tasks +=
        1 + (parts.size() > 1 ? std::max<int64_t>(count_in(parts[1]) - count_in(parts[0]), 0) / step : 0);
  }
  return std::max<int64_t>(tasks, 1);
}

std::string_view job_state(std::string_view state) {
  if (state == "PENDING" || state == "SPECIAL_EXIT" || state.starts_with("REQUEUE") ||
      state.ends_with("HOLD"))
    return "pending";
  if (state == "SUSPENDED") return "suspended";
  for (const char* holding : {"RUNNING", "CONFIGURING", "RESIZING", "SIGNALING", "STOPPED"}) {
    if (state == holding) return "running";
  }
  return "ended";
}

std::string_view outcome_of(std::string_view state) {
  static const std::map<std::string_view, std::string_view> kNames = {
      {"COMPLETING", ""},         {"STAGE_OUT", ""},
      {"COMPLETED", "completed"}, {"FAILED", "failed"},
      {"CANCELLED", "cancelled"}, {"TIMEOUT", "timeout"},
      {"DEADLINE", "timeout"},    {"OUT_OF_MEMORY", "out_of_memory"},
      {"NODE_FAIL", "node_fail"}, {"BOOT_FAIL", "node_fail"},
      {"PREEMPTED", "preempted"}};
  const auto found = kNames.find(state);
  return found == kNames.end() ? "unknown" : found->second;
}

std::vector<std::string> nodes_in(std::string_view list) {
  try {
    std::vector<std::string> nodes = expand_host_list(std::string(list));
    for (std::string& node : nodes) node = label_text(node);
    return nodes;
  } catch (const InputError&) {
    return {};
  }
}

JobListing read_jobs(const QueryRunner& ask) {
  // clang-format off
  enum : uint8_t {
    kId, kTasksOfArray, kState, kUserId, kUser, kAccount, kPartition, kReason, kSubmitted, kEligible, kStart,
    kEnd, kNodeCount, kCpus, kTasks, kTres, kPerJob, kPerNode, kPerTask, kNodes, kName
  };
  const Words fields = {"JobID", "ArrayTaskID", "State", "UserID", "UserName", "Account", "Partition", "Reason",
                        "SubmitTime", "EligibleTime", "StartTime", "EndTime", "NumNodes", "NumCPUs", "NumTasks",
                        "tres-alloc", "tres-per-job", "tres-per-node", "tres-per-task", "NodeList", "Name"};
  // clang-format on
  JobListing jobs;
  // Jobs that have just ended are listed too, for their last seconds.
  const SchedulerQuery query = slurm_query({"squeue", "--noheader", "--all", "--local", "--states=all"});
  jobs.skipped = read_table(ask, query, fields, [&](const Words& row) {
    if (!whole_number_in(row[kId])) return false;
    JobInfo& job = jobs.items[label_text(row[kId])] = {};
    job.state = job_state(row[kState]);
    job.user = text_in(row[kUser]);
    job.user_id = whole_number_in(row[kUserId]).value_or(-1);
    job.team = text_in(row[kAccount]);
    job.queue = text_in(row[kPartition].substr(0, row[kPartition].find(',')));
    job.name = text_in(row[kName]);
    job.start_at = time_in(row[kStart]);
    job.end_at = time_in(row[kEnd]);
    job.node_count = count_in(row[kNodeCount].substr(0, row[kNodeCount].find('-')));
    job.cpus = static_cast<double>(count_in(row[kCpus]));
    // GPUs are among the tracked resources only where the site has put them there.
    job.gpus = gpus_in_tres(row[kTres]);
    if (job.gpus == 0) {
      job.gpus = std::max({gpus_in_tres(row[kPerJob]), gpus_in_tres(row[kPerNode]) * job.node_count,
                           gpus_in_tres(row[kPerTask]) * count_in(row[kTasks])});
    }
    if (job.state == "running") job.nodes = nodes_in(row[kNodes]);
    job.count = tasks_in(row[kTasksOfArray]);
    job.waiting_since = std::max(time_in(row[kSubmitted]), time_in(row[kEligible]));
    if (job.state == "ended") {
      job.outcome = outcome_of(row[kState]);
      // A job that never had nodes is given its end as its start.
      if (text_in(row[kNodes]).empty() && job.start_at == job.end_at) job.start_at = 0;
    }
    if (job.state == "pending") {
      job.reason = row[kState] == "PENDING" ? pending_reason(row[kReason]) : "held";
      job.detail = text_in(row[kReason]);
    }
    return true;
  });
  return jobs;
}

// A word, and then signs for flags.
std::string_view node_state(std::string_view text, const NodeInfo& node) {
  const std::string_view word = text.substr(0, text.find_first_of("*~#!%$@^-+"));
  const bool is_busy = node.cpus.allocated > 0;
  if (contains(text, "*") || word.starts_with("inval") || (word == "down" && !contains(text, "~")))
    return "down";
  if (word == "draining" || word == "failing") return "draining";
  if (word.starts_with("drain") || word == "fail") return "drained";
  if (word.starts_with("reboot") || contains(text, "@") || contains(text, "^"))
    return is_busy ? "draining" : "drained";
  if (contains(text, "~") || contains(text, "%") || word.starts_with("power") || word == "future")
    return "off";
  if (word == "maint" || word == "reserved" || contains(text, "$")) return "reserved";
  if (word == "idle" || word == "planned") return "idle";
  if (word == "mixed") return "mixed";
  return word.starts_with("alloc") || word == "completing" ? "allocated" : "other";
}

// Of "gpu:h100:4(S:0-1)". Slurm writes a missing type as nothing or as "(null)".
std::string model_in(std::string_view entry) {
  const Words parts = split_at(entry.substr(0, entry.find('(')), ":");
  return parts.size() > 2 && parts[1] != "no_consume" ? label_text(parts[1]) : "";
}

Listing<NodeInfo> read_nodes(const QueryRunner& ask) {
  Listing<NodeInfo> nodes;
  const Words fields = {"NodeList", "NodeHost", "StateLong", "CPUsState", "Gres", "GresUsed", "Reason"};
  const SchedulerQuery query = slurm_query({"sinfo", "--noheader", "--all", "--local", "--Node"});
  // A node comes once for each of its partitions.
  nodes.skipped = read_table(ask, query, fields, [&](const Words& row) {
    // A partition without nodes has a line too.
    if (row[0].empty() || row[0] == "n/a") return true;
    const Words cpus = split_at(row[3], "/");
    if (cpus.size() != 4) return false;
    NodeInfo& node = nodes.items[label_text(row[0])] = {};
    // Cloud nodes may have an address in place of a host's name.
    node.host = label_text(short_host(row[is_address(row[1]) ? 0 : 1]));
    node.cpus = {static_cast<double>(count_in(cpus[3])), static_cast<double>(count_in(cpus[0]))};
    for (const std::string_view entry : gpu_entries_in(row[4]))
      node.gpus[model_in(entry)].total += static_cast<double>(gpus_in_tres(entry));
    for (const std::string_view entry : gpu_entries_in(row[5]))
      node.allocate_gpus(model_in(entry), static_cast<double>(gpus_in_tres(entry)));
    node.state = node_state(row[2], node);
    node.reason = row[6] == "none" ? "" : text_in(row[6]);
    return true;
  });
  return nodes;
}

// "gres_detail" has a text such as "gpu:h100:2(IDX:0,3)" for each node of the job.
GpusByNode placement_in(const JsonRecord& record) {
  const std::vector<std::string> nodes = nodes_in(record.text("nodes"));
  const Words details = record.texts("gres_detail");
  GpusByNode placement;
  for (size_t i = 0; i < nodes.size() && details.size() == nodes.size(); ++i) {
    std::string ranges;
    for (const std::string_view entry : gpu_entries_in(details[i])) {
      const size_t start = entry.find("(IDX:");
      if (start == std::string_view::npos || !entry.ends_with(')') || contains(entry, "N/A")) continue;
      (ranges += entry.substr(start + 5, entry.size() - start - 6)) += ',';
    }
    placement[nodes[i]] = indices_in(ranges);
  }
  return placement;
}

// Only scontrol's text and the JSON say which GPUs a job has, and a job's name can pose as a record of the
// former. Each job is asked about until it has been in an answer.
Listing<GpuDetail> read_gpus(const QueryRunner& ask, const ClusterView& view) {
  constexpr size_t kMostIdsInAWord = 5000;
  Listing<GpuDetail> gpus;
  Words wanted;
  for (const auto& [id, job] : view.jobs->items) {
    if (job.state != "running" || job.gpus == 0 || !whole_nodes(job, *view.nodes).empty()) continue;
    const GpuDetail* known = view.gpus->find(id);
    const bool is_known = known != nullptr && known->job_start_at == job.start_at;
    if (is_known) {
      gpus.items[id] = *known;
    } else {
      wanted.push_back(id);
    }
  }
  if (wanted.empty()) return gpus;
  SchedulerQuery query = slurm_query({"squeue", "--json", "--all", "--local", "--states=RUNNING,CONFIGURING"},
                                     {"invalid job id"});
  if (wanted.size() <= kMostIdsInAWord)
    query.words.push_back(fmt::format("--jobs={}", fmt::join(wanted, ",")));
  gpus.skipped = read_json_records(ask, query, "jobs", [&](const JsonRecord& record) {
    const std::string id = record.text("job_id");
    if (!std::ranges::binary_search(wanted, std::string_view(id))) return;
    gpus.items[id] = {.job_start_at = view.jobs->find(id)->start_at, .of_job = placement_in(record)};
  });
  return gpus;
}

// The value of " KEY=" in a line of scontrol's.
std::string_view value_of(std::string_view line, const std::string& key) {
  const size_t start = line.find(" " + key + "=");
  if (start == std::string_view::npos) return {};
  line.remove_prefix(start + key.size() + 2);
  return line.substr(0, line.find(' '));
}

// The name may hold blanks, so it runs up to the key that follows it.
template <class Item, class Read>
Listing<Item> read_entities(const QueryRunner& ask, const char* kind, std::string_view first_key,
                            std::string_view second_key, Read read) {
  Listing<Item> listing;
  const SchedulerQuery query = slurm_query({"scontrol", "--oneliner", "--all", "show", kind});
  listing.skipped = read_text_records(ask, query, "\n", [&](std::string_view line) {
    if (line.starts_with("No ")) return true;
    const size_t end = line.find(second_key);
    if (!line.starts_with(first_key) || end == std::string_view::npos) return false;
    listing.items[label_text(line.substr(0, end).substr(first_key.size()))] = read(line.substr(end));
    return true;
  });
  return listing;
}

Listing<QueueInfo> read_queues(const QueryRunner& ask) {
  return read_entities<QueueInfo>(ask, "partition", "PartitionName=", " Allow", [](std::string_view line) {
    return QueueInfo{value_of(line, "State") == "UP"};
  });
}

Listing<ReservationInfo> read_reservations(const QueryRunner& ask) {
  return read_entities<ReservationInfo>(
      ask, "reservation", "ReservationName=", " StartTime=", [](std::string_view line) {
        return ReservationInfo{value_of(line, "State") == "ACTIVE", count_in(value_of(line, "NodeCnt")),
                               std::max<int64_t>(count_in_tres(value_of(line, "TRES"), "cpu"), 0),
                               time_in(value_of(line, "StartTime")), time_in(value_of(line, "EndTime"))};
      });
}

Listing<ShareInfo, ShareHolder> read_shares(const QueryRunner& ask) {
  Listing<ShareInfo, ShareHolder> shares;
  const SchedulerQuery query = slurm_query({"sshare", "--all", "--noheader", "--parsable2",
                                            "--format=Account,User,NormShares,EffectvUsage,FairShare"},
                                           {"not running a supported"});
  shares.skipped = read_text_records(ask, query, "\n", [&](std::string_view line) {
    const Words row = split_at(line, "|");
    if (row.size() != 5) return false;
    shares.items.try_emplace({label_text(row[1]), label_text(trimmed(row[0])), ""},
                             ShareInfo{parse_number(row[2]), parse_number(row[3]), parse_number(row[4])});
    return true;
  });
  return shares;
}

}  // namespace

const ListingReader kSlurmListings = {"slurm",
                                      [] { require_on_path("--slurm", "squeue"); },
                                      read_jobs,
                                      read_nodes,
                                      read_gpus,
                                      read_queues,
                                      read_reservations,
                                      read_shares,
                                      true};

}  // namespace keel
