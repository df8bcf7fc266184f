// The output of `sacct --json` and of slurmrestd's /slurmdb/jobs. It runs to gigabytes, so the jobs are cut
// out of the stream and parsed one by one.
#include <simdjson.h>

#include <algorithm>

#include "cluster/simulate/workload/formats.h"
#include "cluster/simulate/workload/values.h"
#include "core/base/error.h"
#include "core/base/units.h"

namespace keel::sim {
namespace {

using Value = simdjson::simdjson_result<simdjson::dom::element>;

// Up to Slurm 22.05 a number stands alone; later most are {"set", "infinite", "number"}. -1 if there is none.
int64_t number(Value value) {
  if (value.is_object()) {
    bool is_set = true;
    bool is_infinite = false;
    if (value["set"].get(is_set) == simdjson::SUCCESS && !is_set) return -1;
    if (value["infinite"].get(is_infinite) == simdjson::SUCCESS && is_infinite) return -1;
    value = value["number"];
  }
  double result = -1;
  if (std::string_view digits; value.get(digits) == simdjson::SUCCESS) {
    result = parse_number(digits).value_or(-1);
  } else if (value.get(result) != simdjson::SUCCESS) {
    return -1;
  }
  if (result < 0 || result > 1e15) return -1;
  const auto whole = static_cast<int64_t>(result);
  return whole == 0xFFFFFFFE || whole == 0xFFFFFFFF ? -1 : whole;  // Slurm's "no value" and "infinite"
}

// A string, or the first of a list.
std::string_view text(Value value) {
  std::string_view result;
  if ((value.is_array() ? value.at(0) : value).get(result) != simdjson::SUCCESS) return {};
  return result;
}

void read_tres(Value list, Record& record) {
  simdjson::dom::array items;
  if (list.get(items) != simdjson::SUCCESS) return;
  int64_t plain = 0;
  int64_t typed = 0;
  for (const simdjson::dom::element item : items) {
    const std::string_view type = text(item["type"]);
    const std::string_view name = text(item["name"]);
    const int64_t count = std::clamp<int64_t>(number(item["count"]), 0, kMostDevices + 1);
    if (type == "cpu" && record.slots <= 0) record.slots = count;
    if (type == "node" && record.nodes <= 0) record.nodes = count;
    if (type == "gres" && name == "gpu") plain = count;
    if (type == "gres" && name.starts_with("gpu:")) typed += count;
  }
  if (record.gpus <= 0) record.gpus = plain > 0 ? plain : typed;
}

void read_job(Value job, int64_t line, WorkloadBuilder& builder) {
  const Value time = job["time"];
  if (!time.is_object()) {
    return builder.skip("not an accounting record", line, "use sacct --json, not squeue --json");
  }
  const int64_t array = number(job["array"]["job_id"]);
  const int64_t task = number(job["array"]["task_id"]);
  const int64_t job_id = number(job["job_id"]);
  const std::string id = array > 0 && task >= 0 ? fmt::format("{}_{}", array, task)
                         : job_id >= 0          ? std::to_string(job_id)
                                                : "";
  Record record = {.id = id,
                   .user = text(job["user"]),
                   .group = text(job["account"]),
                   .queue = text(job["partition"]),
                   .qos = text(job["qos"])};
  if (record.user.empty()) record.user = text(job["association"]["user"]);
  record.submit = number(time["submission"]);
  record.eligible = number(time["eligible"]);
  record.start = number(time["start"]);
  record.run = number(time["elapsed"]);
  record.limit = number(time["limit"]) * 60;
  const Time end = number(time["end"]);
  if (record.run < 0 && record.start > 0) record.run = end - record.start;
  read_tres(job["tres"]["allocated"], record);
  read_tres(job["tres"]["requested"], record);
  if (record.slots <= 0) record.slots = number(job["required"]["CPUs"]);
  if (record.nodes <= 0) record.nodes = number(job["allocation_nodes"]);
  const std::string_view state = text(job["state"]["current"]);
  if (record.start <= 0 || state == "PENDING" || text(job["nodes"]) == "None assigned") {
    record.state = Record::State::kNeverStarted;
  } else if (end == 0 || state == "RUNNING" || state == "SUSPENDED") {
    record.state = Record::State::kRunning;
  }
  builder.add(record, line);
}

// Follows the nesting of documents, one after another, each a list of jobs or an object with one as "jobs".
class JobCutter {
 public:
  explicit JobCutter(WorkloadBuilder& builder) : builder_(builder) {}

  void read(std::string_view block) {
    size_t job_from = 0;
    for (size_t at = 0; at < block.size(); ++at) {
      const char c = block[at];
      if (c == '\n') ++line_;
      if (in_string_) {
        in_string_ = escaped_ || c != '"';
        escaped_ = !escaped_ && c == '\\';
        if (in_string_ && depth_ == 1 && key_.size() < 8) key_ += c;
      } else if (c == '"' && depth_ > 0) {
        in_string_ = true;
        if (depth_ == 1) key_.clear();
      } else if (c == '{' || c == '[') {
        if (open(c)) job_from = at;
      } else if ((c == '}' || c == ']') && depth_ > 0) {
        --depth_;
        if (depth_ == list_depth_ && job_line_ > 0) end_job(block.substr(job_from, at + 1 - job_from));
        if (depth_ < list_depth_) list_depth_ = 0;
      }
    }
    if (job_line_ > 0) job_ += block.substr(job_from);
    if (job_.size() > 16 * kLongestRecordBytes) {
      refuse("{}:{}: a job takes more than {}; export without steps, with sacct -X", builder_.file(),
             job_line_, format_bytes(16 * kLongestRecordBytes));
    }
  }

  void finish() const {
    if (depth_ > 0) refuse("{}:{}: the JSON is cut short; export it again", builder_.file(), line_);
    if (!found_list_) refuse("{}: has no list of \"jobs\"; give the output of sacct --json", builder_.file());
  }

 private:
  // Whether a job starts here.
  bool open(char bracket) {
    const bool starts_job = bracket == '{' && list_depth_ > 0 && depth_ == list_depth_ && job_line_ == 0;
    if (starts_job) job_line_ = line_;
    if (bracket == '[' && list_depth_ == 0 && (depth_ == 0 || (depth_ == 1 && key_ == "jobs"))) {
      list_depth_ = depth_ + 1;
      found_list_ = true;
    }
    ++depth_;
    return starts_job;
  }

  void end_job(std::string_view rest) {
    job_ += rest;
    // A job's name is whatever bytes its owner typed.
    for (size_t bad = 0, more = 0;
         (more = find_invalid_utf8(std::string_view(job_).substr(bad))) != std::string_view::npos;) {
      job_[bad += more] = '?';
    }
    const Value job = parser_.parse(job_);
    if (job.error() == simdjson::SUCCESS) {
      read_job(job, job_line_, builder_);
    } else {
      builder_.skip(kUnreadable, job_line_, simdjson::error_message(job.error()));
    }
    job_.clear();
    job_line_ = 0;
  }

  WorkloadBuilder& builder_;
  simdjson::dom::parser parser_;
  std::string job_;
  std::string key_;
  int64_t line_ = 1;
  int64_t job_line_ = 0;  // 0 outside a job
  int64_t depth_ = 0;
  int64_t list_depth_ = 0;  // 0 outside the list
  bool in_string_ = false;
  bool escaped_ = false;
  bool found_list_ = false;
};

}  // namespace

void read_sacct_json(Lines& lines, WorkloadBuilder& builder) {
  JobCutter cutter(builder);
  for (std::string block = lines.block(); !block.empty(); block = lines.block()) cutter.read(block);
  cutter.finish();
}

}  // namespace keel::sim
