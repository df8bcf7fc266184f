// LSF's jobs are read as JSON, where a name is a string. Its tables hold no user's text, and are read by
// their headings, as long names shift the columns and releases add some.
#include <pwd.h>

#include <algorithm>
#include <ctime>
#include <set>
#include <utility>

#include "base/units.h"
#include "scheduler/listing/cluster_view.h"

namespace keel {
namespace {

// LSF's times are local, and usually have no year. They become seconds since 1970, or 0.
constexpr double kDaySeconds = 86400;
constexpr double kYearSeconds = 365.2425 * kDaySeconds;
// A time that is expected may also have passed a while ago.
constexpr double kFurthestSeconds = kYearSeconds - 30 * kDaySeconds;

double in_year(std::tm time, int64_t year) {
  time.tm_year = static_cast<int>(year - 1900);
  return local_seconds(time);
}

double last_until(const std::tm& time, double latest) {
  int64_t year = 1970 + static_cast<int64_t>((latest + 2 * kDaySeconds) / kYearSeconds);
  double seconds = in_year(time, year);
  for (int tries = 0; tries < 2 && seconds > latest; ++tries) seconds = in_year(time, --year);
  return seconds;
}

// "[YEAR/]MONTH/DAY/HOUR/MINUTE", as a reservation has that does not recur.
double window_edge(std::string_view text, double latest) {
  const Words parts = split_at(text, "/");
  const auto is_small = [](std::string_view part) { return whole_number_in(part).value_or(10000) < 10000; };
  if (parts.size() < 4 || parts.size() > 5 || !std::ranges::all_of(parts, is_small)) return 0;
  const auto from_end = [&](size_t place) { return static_cast<int>(count_in(parts[parts.size() - place])); };
  std::tm time{};
  time.tm_mon = from_end(4) - 1;
  time.tm_mday = from_end(3);
  time.tm_hour = from_end(2);
  time.tm_min = from_end(1);
  return parts.size() == 5 ? in_year(time, from_end(5)) : last_until(time, latest);
}

// "Dec 28 19:56", perhaps with seconds, a year and a letter.
double lsf_time(const std::string& text, double now, bool is_past) {
  std::tm time{};
  const char* rest = strptime(text.c_str(), "%b %d %H:%M", &time);
  if (rest == nullptr) return 0;
  for (const std::string_view word : split_words(rest)) {
    if (word.size() == 3 && word[0] == ':') time.tm_sec = static_cast<int>(count_in(word.substr(1)));
    if (word.size() == 4 && count_in(word) > 1970) return in_year(time, count_in(word));
  }
  return last_until(time, now + (is_past ? kDaySeconds : kFurthestSeconds));
}

struct TableRow {
  const std::vector<std::string>& headings;
  Words cells;

  std::string_view operator[](std::string_view heading) const {
    const size_t column = std::ranges::find(headings, heading) - headings.begin();
    return column < headings.size() && column < cells.size() ? cells[column] : "";
  }
};

// A line that starts with a blank goes on with the name above it.
int64_t read_table(const QueryRunner& ask, const SchedulerQuery& query, std::string_view first_heading,
                   const std::function<bool(const TableRow&)>& read) {
  std::vector<std::string> headings;
  std::string name;
  return read_text_records(ask, query, "\n", [&](std::string_view line) {
    Words cells = split_words(line, " \t\r|");
    if (!cells.empty() && cells[0] == first_heading) {
      headings.assign(cells.begin(), cells.end());
      return true;
    }
    if (line.front() == ' ') cells.insert(cells.begin(), name);
    if (headings.empty() || cells.size() < headings.size()) return false;
    if (line.front() != ' ') name = cells[0];
    return read({headings, std::move(cells)});
  });
}

std::string_view job_state(std::string_view state) {
  if (state == "PEND" || state == "PSUSP" || state == "WAIT" || state == "FWD_PEND") return "pending";
  if (state == "USUSP" || state == "SSUSP") return "suspended";
  return state == "RUN" || state == "PROV" || state == "UNKWN" ? "running" : "ended";
}

// `reason` has a keyword such as TERM_RUNLIMIT, the manual's words for it, or both.
std::string_view outcome_of(std::string_view state, std::string_view reason) {
  static const PhraseRules kRules = {
      {"requeued", {"requeue"}},
      {"preempted", {"preempt"}},
      {"timeout", {"runlimit", "run time limit", "cpulimit", "cpu usage limit", "deadline"}},
      {"out_of_memory", {"memlimit", "memory usage limit"}},
      {"node_fail", {"zombie", "lsf is not available"}},
      {"cancelled", {"owner", "admin", "bucket_kill", "bkill"}}};
  if (state == "DONE") return "completed";
  return state == "ZOMBI" ? "node_fail" : first_match(kRules, lower_case(reason), "failed");
}

// "4*a:4*b", or a name for each slot.
void read_exec_hosts(std::string_view text, JobInfo& job) {
  std::set<std::string_view> seen;
  for (const std::string_view entry : split_words(text, ": ")) {
    const size_t star = entry.find('*');
    const std::string_view name = entry.substr(star + 1);
    if (name.empty() || name == "-") continue;
    job.cpus += star == std::string_view::npos ? 1 : static_cast<double>(count_in(entry.substr(0, star)));
    if (seen.insert(name).second && job.state == "running") job.nodes.push_back(label_text(name));
  }
  job.node_count = std::ssize(seen);
}

// "a:0,1;b:2"
void read_gpus_of(std::string_view text, JobInfo& job) {
  std::map<std::string, std::string> ranges;
  std::string host;
  for (const std::string_view word : split_words(text, ":;, ")) {
    if (word.find_first_not_of("0123456789-") != std::string_view::npos) {
      host = label_text(word);
    } else if (!host.empty()) {
      (ranges[host] += word) += ',';
    }
  }
  for (const auto& [name, list] : ranges) job.gpus += std::ssize(job.placement[name] = indices_in(list));
}

// Without counts such as ": 12 hosts", which would make a new series at almost every poll.
std::string without_host_counts(std::string_view text) {
  std::string steady;
  for (std::string_view part : split_words(text, ";\n")) {
    part = trimmed(part);
    if (part.ends_with(" host") || part.ends_with(" hosts")) part = part.substr(0, part.rfind(':'));
    if (!part.empty()) (steady += steady.empty() ? "" : "; ") += part;
  }
  return steady;
}

// -1 if this host does not know the user.
int64_t user_id_of(const std::string& name) {
  std::string buffer(size_t{16} << 10, '\0');
  passwd entry{};
  passwd* found = nullptr;
  getpwnam_r(name.c_str(), &entry, buffer.data(), buffer.size(), &found);
  return found == nullptr ? -1 : int64_t{found->pw_uid};
}

JobListing read_jobs(const QueryRunner& ask) {
  const char* fields =
      "jobid jobindex stat user proj_name queue job_name pend_reason submit_time start_time "
      "estimated_start_time finish_time exec_host gpu_num gpu_alloc exit_reason";
  const SchedulerQuery query = {{"bjobs", "-a", "-u", "all", "-X", "-json", "-o", fields},
                                {},
                                {"no job found", "no unfinished job found"}};
  const double now = unix_seconds();
  JobListing jobs;
  std::map<std::string, int64_t> user_ids;
  const int64_t broken = read_json_records(ask, query, "RECORDS", [&](const JsonRecord& record) {
    std::string id = record.text("JOBID");
    const std::string state = record.text("STAT");
    if (id.empty() || state.empty()) return static_cast<void>(++jobs.skipped);
    if (const std::string index = record.text("JOBINDEX"); count_in(index) > 0) id += "[" + index + "]";
    JobInfo& job = jobs.items[label_text(id)] = {};
    job.state = job_state(state);
    job.user = label_text(record.text("USER"));
    if (!user_ids.contains(job.user)) user_ids[job.user] = user_id_of(job.user);
    job.user_id = user_ids[job.user];
    job.team = label_text(record.text("PROJ_NAME"));
    job.queue = label_text(record.text("QUEUE"));
    job.name = label_text(record.text("JOB_NAME"));
    const int64_t gpus_a_host = count_in(record.text("GPU_NUM"));
    job.waiting_since = lsf_time(record.text("SUBMIT_TIME"), now, true);
    if (job.state == "ended") job.outcome = outcome_of(state, record.text("EXIT_REASON"));
    if (job.state == "pending") {
      const std::string words = record.text("PEND_REASON");
      job.reason = state == "PSUSP" ? "held" : pending_reason(words);
      job.detail = label_text(without_host_counts(words));
      job.start_at = lsf_time(record.text("ESTIMATED_START_TIME"), now, false);
      job.gpus = gpus_a_host;
      return;
    }
    job.start_at = lsf_time(record.text("START_TIME"), now, true);
    // An E marks an estimate, and not a limit.
    const std::string finish = record.text("FINISH_TIME");
    if (job.state == "ended" || !finish.ends_with('E'))
      job.end_at = lsf_time(finish, now, job.state == "ended");
    read_exec_hosts(record.text("EXEC_HOST"), job);
    read_gpus_of(record.text("GPU_ALLOC"), job);
    if (job.gpus == 0) job.gpus = gpus_a_host * job.node_count;
  });
  jobs.skipped += broken;
  return jobs;
}

std::string_view node_state(std::string_view status, const ResourceCount& slots) {
  const bool is_busy = slots.allocated > 0;
  if (status == "ok") return is_busy ? "mixed" : "idle";
  if (status == "unavail" || status == "unreach" || status == "closed_LIM") return "down";
  if (status == "closed_Full" || status == "closed_Excl" || status == "closed_Busy") return "allocated";
  if (status == "closed_Adm" || status == "closed_Lock") return is_busy ? "draining" : "drained";
  if (status == "closed_Power" || status == "closed_RC") return "off";
  return status == "closed_Wind" || lower_case(status) == "closed_cu_excl" ? "reserved" : "other";
}

Listing<NodeInfo> read_nodes(const QueryRunner& ask) {
  Listing<NodeInfo> nodes;
  nodes.skipped = read_table(ask, {{"bhosts", "-w", "-X"}}, "HOST_NAME", [&](const TableRow& row) {
    if (!whole_number_in(row["NJOBS"])) return false;
    NodeInfo& node = nodes.items[label_text(row["HOST_NAME"])];
    node.host = label_text(short_host(row["HOST_NAME"]));
    node.cpus = {static_cast<double>(count_in(row["MAX"])),
                 static_cast<double>(count_in(row["NJOBS"]) - count_in(row["RSV"]))};
    node.state = node_state(row["STATUS"], node.cpus);
    node.reason = row["STATUS"] == "ok" || node.state == "allocated" ? "" : label_text(row["STATUS"]);
    return true;
  });
  return nodes;
}

Listing<GpuDetail> read_gpus(const QueryRunner& ask, const ClusterView& /*view*/) {
  Listing<GpuDetail> gpus;
  const SchedulerQuery query = {{"bhosts", "-w", "-gpu"}, {}, {"no gpu", "do not have gpus"}};
  gpus.skipped = read_table(ask, query, "HOST_NAME", [&](const TableRow& row) {
    // The heading differs between releases. A dash stands for a host without GPUs.
    const std::string_view id = row["GPU_ID"].empty() ? row["ID"] : row["GPU_ID"];
    if (!whole_number_in(id)) return id == "-";
    ResourceCount& capacity = gpus.items[label_text(row["HOST_NAME"])].of_node[label_text(row["MODEL"])];
    ++capacity.total;
    if (count_in(row["RUN"]) + count_in(row["SUSP"]) > 0) ++capacity.allocated;
    return true;
  });
  return gpus;
}

Listing<QueueInfo> read_queues(const QueryRunner& ask) {
  Listing<QueueInfo> queues;
  queues.skipped = read_table(ask, {{"bqueues", "-w"}}, "QUEUE_NAME", [&](const TableRow& row) {
    queues.items[label_text(row["QUEUE_NAME"])].is_open = row["STATUS"] == "Open:Active";
    return true;
  });
  return queues;
}

// A line "ID TYPE USER USED/SLOTS HOST:USED/SLOTS WINDOW", a line for each further host, and then its status.
Listing<ReservationInfo> read_reservations(const QueryRunner& ask) {
  Listing<ReservationInfo> reservations;
  ReservationInfo* last = nullptr;
  const double now = unix_seconds();
  for_each_record(ask, {{"brsvs", "-l"}, {}, {"no reservation"}}, "\n", [&](std::string_view line) {
    const Words cells = split_words(line, " \t\r");
    if (cells.size() >= 6 && line.front() != ' ' && !cells[0].ends_with(':') &&
        (cells[1] == "user" || cells[1] == "group" || cells[1] == "sys")) {
      last = &reservations.items[label_text(cells[0])];
      const std::string_view slots = cells[4] == "/" ? cells[5] : cells[3];
      last->cpus += count_in(slots.substr(slots.find('/') + 1));
      const Words edges = split_at(cells.back(), "-");
      last->end_at = edges.size() == 2 ? window_edge(edges[1], now + kFurthestSeconds) : 0;
      last->start_at = last->end_at > 0 ? window_edge(edges[0], last->end_at) : 0;
      ++last->nodes;
    } else if (last != nullptr && contains(line, "Reservation Status:")) {
      last->is_active = cells.back() == "Active";
      last = nullptr;
    } else if (last != nullptr && !cells.empty() && line.front() == ' ' && contains(cells[0], ":")) {
      ++last->nodes;
    }
  });
  return reservations;
}

// Each "SHARE_INFO_FOR: QUEUE/GROUP/" heads a table of those who share that part, up to a blank line.
Listing<ShareInfo, ShareHolder> read_shares(const QueryRunner& ask) {
  Listing<ShareInfo, ShareHolder> shares;
  std::vector<std::string> path;
  std::vector<std::string> headings;
  std::map<ShareHolder, ShareInfo> table;
  const auto end_table = [&] {
    ShareInfo sum = {0, 0};
    for (const auto& [holder, share] : table) sum = {*sum.target + *share.target, *sum.usage + *share.usage};
    for (const auto& [holder, share] : std::exchange(table, {})) {
      shares.items.try_emplace(holder, ShareInfo{*share.target / std::max(*sum.target, 1.0),
                                                 *share.usage / std::max(*sum.usage, 1.0), share.priority});
    }
    path.clear();
    headings.clear();
  };
  for_each_record(ask, {{"bqueues", "-r"}}, "\n", [&](std::string_view line) {
    const Words cells = split_words(line);
    if (cells.empty() || cells[0] == "SHARE_INFO_FOR:") end_table();
    if (cells.size() == 2 && cells[0] == "SHARE_INFO_FOR:") {
      for (const std::string_view part : split_words(cells[1], "/")) path.push_back(label_text(part));
    } else if (!path.empty() && headings.empty()) {
      headings.assign(cells.begin(), cells.end());
    } else if (const TableRow row{headings, cells}; !path.empty() && parse_number(row["SHARES"])) {
      const bool is_group = cells[0].ends_with('/');
      const std::string name = label_text(cells[0].substr(0, cells[0].find('/')));
      const std::string parent = path.size() > 1 ? path.back() : "";
      table[{is_group ? "" : name, is_group ? name : parent, path.front()}] = {
          parse_number(row["SHARES"]), parse_number(row["RUN_TIME"]).value_or(0),
          parse_number(row["PRIORITY"])};
    }
  });
  end_table();
  return shares;
}

}  // namespace

const ListingReader kLsfListings = {"lsf",
                                    [] { require_on_path("--lsf", "bjobs"); },
                                    read_jobs,
                                    read_nodes,
                                    read_gpus,
                                    read_queues,
                                    read_reservations,
                                    read_shares};

}  // namespace keel
