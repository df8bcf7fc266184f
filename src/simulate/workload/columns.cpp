#include "simulate/workload/columns.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/suggest.h"
#include "simulate/workload/formats.h"
#include "simulate/workload/values.h"

namespace keel::sim {
namespace {

struct FieldNames {
  std::string_view field;
  std::string_view headers;  // the best first
};

// In the order of Columns::Field.
constexpr auto kFieldNames = std::to_array<FieldNames>({
    {"id", "jobid jobidraw id job jobnumber"},
    {"submit",
     "submit submittime submissiontime submittedtime submitted submission submittedat submitdate timesubmit "
     "arrival arrivaltime creationtime createtime createdat timestamp"},
    {"eligible", "eligible eligibletime timeeligible"},
    {"start", "start starttime started startedat timestart scheduledtime"},
    {"end", "end endtime ended endedat timeend finish finishtime finishedat completiontime deletiontime"},
    {"wait", "wait waittime queuetime pendtime"},
    {"run", "elapsedraw elapsed duration run runtime elapsedtime"},
    {"limit", "timelimit timelimitraw limit runlimit requestedtime reqtime walltimelimit"},
    {"gpus", "gpus numgpus numgpu gpunum ngpus gpucount gpu gpusrequested reqgpus devices"},
    {"gpus_per_node", "gpuspernode gpupernode gpusperhost"},
    {"slots", "alloccpus ncpus reqcpus slots cpus numcpus cpunum processors cores"},
    {"nodes", "allocnodes nnodes reqnodes nodes numnodes nodenum"},
    {"tres", "alloctres tresalloc tres"},
    {"requested_tres", "reqtres tresreq"},
    {"gres", "allocgres reqgres gres"},
    {"state", "state status jobstate"},
    {"user", "user username userid uid"},
    {"group", "account team group project tenant vc virtualcluster cluster"},
    {"queue", "partition queue queuename"},
    {"qos", "qos"},
    {"gpu_type", "gputype gpumodel gputypespec gpuspec gpuname"},
});

std::optional<double> unit_seconds(std::string_view unit) {
  static const std::map<std::string_view, double> units = {
      {"", 1},      {"s", 1},         {"sec", 1},  {"secs", 1},   {"seconds", 1},
      {"ms", 1e-3}, {"m", 60},        {"min", 60}, {"mins", 60},  {"minutes", 60},
      {"h", kHour}, {"hours", kHour}, {"d", kDay}, {"days", kDay}};
  const auto found = units.find(unit);
  return found == units.end() ? std::nullopt : std::optional(found->second);
}

// A unit is set apart, as in "run_ms", so that "runs" is no run time.
std::string last_word(std::string_view header) {
  const size_t apart = header.find_last_of(" _-([");
  return apart == std::string_view::npos ? "" : bare_header(header.substr(apart));
}

double seconds_in_header(std::string_view header) {
  return bare_header(header) == "timelimitraw" ? 60 : unit_seconds(last_word(header)).value_or(1);
}

bool is_any_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

// As "12.batch" or "12.0+1", but not as "12.server", which is a job of PBS.
bool is_step(std::string_view id) {
  const size_t dot = id.find('.');
  if (dot == std::string_view::npos) return false;
  const std::string step = lower_case(id.substr(dot + 1));
  return step.find_first_not_of("0123456789+") == std::string::npos ||
         is_any_of(step, {"batch", "extern", "interactive", "tbd"});
}

// "a100" in "gres/gpu:a100=4" or "gpu:a100:4". Empty if there are none or several.
std::string_view gpu_type_in(std::string_view tres) {
  std::string_view type;
  for (const std::string_view entry : gpu_entries_in(tres)) {
    const Words words = split_words(entry.substr(0, entry.find_first_of("=(")), ":");
    const bool is_count = words.size() == 2 && !contains(entry, "=") && parse_count(words[1]);
    if (words.size() < 2 || is_count) continue;
    if (!type.empty() && type != words[1]) return {};
    type = words[1];
  }
  return type;
}

}  // namespace

Columns::Columns(std::vector<std::string> headers, std::string_view delimiter, const TraceOptions& options)
    : headers_(std::move(headers)), options_(options), has_semicolons_(delimiter == ";") {
  for (std::string& header : headers_) bare_.push_back(bare_header(header = std::string(trimmed(header))));
  const auto holds = [&](std::string_view name) { return std::ranges::count(bare_, name) > 0; };
  const auto is_sacct_name = [](const std::string& name) {
    return is_any_of(
        name, {"JobIDRaw", "AllocTRES", "ReqTRES", "ElapsedRaw", "AllocCPUS", "NCPUS", "NNodes", "ExitCode"});
  };
  is_sacct_ = std::ranges::any_of(headers_, is_sacct_name) ||
              (holds("jobid") && (holds("alloctres") || holds("elapsed")));
  for (int field = 0; field < kFields; ++field)
    recognise(static_cast<Field>(field), kFieldNames[field].headers);
  // Shanghai AI Lab's traces, Helios and Acme, give the wait this name.
  if (holds("queue") && holds("gpunum") && holds("nodenum") && !holds("partition")) sources_[kQueue] = {};
  for (const std::string& mapping : options.columns) map(mapping);
}

Columns::Source Columns::source_at(Field field, size_t column) const {
  return {static_cast<int>(column), is_time(field) ? seconds_in_header(headers_[column]) : 1};
}

void Columns::recognise(Field field, std::string_view names) {
  for (const std::string_view name : split_words(names)) {
    for (size_t column = 0; column < bare_.size(); ++column) {
      if (!bare_[column].starts_with(name)) continue;
      const std::string_view rest = std::string_view(bare_[column]).substr(name.size());
      const bool has_unit = is_time(field) && unit_seconds(rest) && last_word(headers_[column]) == rest;
      if (!rest.empty() && !has_unit) continue;
      sources_[field] = source_at(field, column);
      return;
    }
  }
}

void Columns::map(const std::string& mapping) {
  const size_t equals = mapping.find('=');
  const auto field = std::ranges::find(kFieldNames, mapping.substr(0, equals), &FieldNames::field);
  if (equals == std::string::npos || field == kFieldNames.end()) {
    std::vector<std::string> fields;
    for (const FieldNames& names : kFieldNames) fields.emplace_back(names.field);
    refuse("--column {}: is not FIELD=HEADER, where FIELD is {}", quote(mapping), list_choices(fields));
  }
  std::string header = mapping.substr(equals + 1);
  const size_t colon = header.rfind(':');
  const auto unit = colon == std::string::npos ? std::nullopt : unit_seconds(header.substr(colon + 1));
  if (unit) header.resize(colon);
  auto column = std::ranges::find(headers_, header) - headers_.begin();
  if (column == std::ssize(headers_)) column = std::ranges::find(bare_, bare_header(header)) - bare_.begin();
  const auto mapped = static_cast<Field>(field - kFieldNames.begin());
  Source& source = sources_[mapped] = {};
  if (header.empty()) return;
  if (column == std::ssize(headers_)) {
    unmatched_ = header;
    return;
  }
  source = source_at(mapped, column);
  if (unit) source.unit_seconds = *unit;
}

size_t Columns::found() const {
  return std::ranges::count_if(sources_, [](const Source& source) { return source.column >= 0; });
}

bool Columns::is_used(size_t column) const {
  return std::ranges::count(sources_, static_cast<int>(column), &Source::column) > 0;
}

std::string Columns::lacking() const {
  if (!unmatched_.empty()) return fmt::format("no column is called {}; correct --column", quote(unmatched_));
  const auto lack = [&](std::string_view what, std::string_view field) {
    return is_sacct_ ? fmt::format("no column gives {}; export with `{}`", what, kSacctCommand)
                     : fmt::format("no column gives {}; name it with --column {}=HEADER", what, field);
  };
  if (!has(kSubmit)) return lack("the submit time", "submit");
  if (!has(kRun) && !(has(kStart) && has(kEnd))) return lack("the run time", "run");
  if (has(kTres) || has(kRequestedTres)) return "";
  if (options_.count == "slots" && !has(kSlots)) return lack("the slots", "slots");
  if (options_.count == "nodes" && !has(kNodes)) return lack("the nodes", "nodes");
  if (options_.count != "gpus" || has(kGpus) || has(kGres)) return "";
  if (has(kGpusPerNode)) return has(kNodes) ? "" : lack("the nodes", "nodes");
  return lack("the GPUs", "gpus") + (has(kSlots) ? ", or schedule CPUs with --count slots" : "");
}

std::string Columns::describe() const {
  std::string text;
  for (int field = 0; field < kFields; ++field) {
    const Source& source = sources_[field];
    if (source.column < 0) continue;
    text += fmt::format("{}{} = {}", text.empty() ? "" : ", ", kFieldNames[field].field,
                        excerpt(headers_[source.column]));
    if (source.unit_seconds != 1) text += fmt::format(" (in units of {} s)", source.unit_seconds);
  }
  return text;
}

// The values of one row: -1 where one is missing. The first that cannot be read is kept as the flaw.
class Columns::Row {
 public:
  Row(const Columns& columns, std::span<const std::string_view> cells) : columns_(columns), cells_(cells) {}

  const std::string& flaw() const { return flaw_; }

  std::string_view text(Field field) const {
    const auto column = static_cast<size_t>(columns_.sources_[field].column);
    std::string_view cell = column < cells_.size() ? trimmed(cells_[column]) : std::string_view();
    while (cell.ends_with("\xC2\xA0")) cell.remove_suffix(2);
    // Keel's own tables put this mark before what a spreadsheet would run as a formula.
    if (cell.starts_with('\'') && cell.find_first_of("=+-@") == 1) cell.remove_prefix(1);
    return field < kUser && is_missing(cell) ? std::string_view() : cell;
  }

  Time time(Field field) {
    const std::string_view cell = numeral(field);
    if (cell.empty()) return -1;
    if (const auto date = parse_date(cell)) return *date;
    if (parse_number(cell)) return std::llround(*parse_duration(cell, columns_.sources_[field].unit_seconds));
    if (!columns_.options_.dates.empty()) {
      if (const auto date = parse_year_last_date(cell, columns_.options_.dates == "day-first")) return *date;
    }
    const bool lacks_order = parse_year_last_date(cell, true) || parse_year_last_date(cell, false);
    return reject(field, lacks_order ? "a date as it stands; choose --dates day-first or month-first"
                                     : "a date such as 2024-03-01 08:00:00, or seconds");
  }

  Time duration(Field field) {
    const std::string_view cell = numeral(field);
    if (cell.empty()) return -1;
    if (const auto seconds = parse_duration(cell, columns_.sources_[field].unit_seconds)) {
      return *seconds > 0 && *seconds < 1 ? 1 : std::llround(*seconds);
    }
    if (is_any_of(lower_case(cell), {"unlimited", "infinite", "inf", "partition_limit", "invalid"}))
      return -1;
    return reject(field, "seconds, or [DAYS-]HH:MM:SS");
  }

  int64_t count(Field field) {
    const std::string_view cell = numeral(field);
    if (cell.empty()) return -1;
    if (const auto value = parse_count(cell)) return *value;
    if (const auto share = parse_number(cell)) return std::llround(std::ceil(*share));
    // Unless they are what is scheduled, these may well be something else, such as a list of hosts.
    const bool multiplies = !columns_.has(kGpus) && columns_.has(kGpusPerNode) && field != kSlots;
    const bool matters = field == kGpus || multiplies || kFieldNames[field].field == columns_.options_.count;
    return matters ? reject(field, "a number") : -1;
  }

 private:
  // Among semicolons, numbers are mostly written as on the Continent, where 1.234 is over a thousand.
  bool is_unclear(std::string_view cell) const {
    const char mark = lone_mark(cell);
    return columns_.options_.decimal_mark.empty() &&
           (mark == ',' || (mark == '.' && columns_.has_semicolons_));
  }

  std::string_view numeral(Field field) {
    const std::string_view cell = text(field);
    if (is_unclear(cell)) return "?";
    return plain_numeral(cell, columns_.options_.decimal_mark, scratch_);
  }

  int64_t reject(Field field, std::string_view rule) {
    if (is_unclear(text(field))) rule = "a number as it stands; choose --decimal-mark point or comma";
    if (flaw_.empty()) {
      flaw_ = fmt::format("{} = {} is not {}", excerpt(columns_.headers_[columns_.sources_[field].column]),
                          quote(text(field)), rule);
    }
    return -1;
  }

  const Columns& columns_;
  std::span<const std::string_view> cells_;
  std::string flaw_;
  std::string scratch_;
};

void Columns::add_row(std::span<const std::string_view> cells, int64_t line, WorkloadBuilder& builder) const {
  Row row(*this, cells);
  TraceRecord record = {.id = row.text(kId),
                        .user = row.text(kUser),
                        .group = row.text(kGroup),
                        .queue = row.text(kQueue),
                        .qos = row.text(kQos),
                        .gpu_type = row.text(kGpuType)};
  if (is_sacct_ && is_step(record.id)) return builder.skip("job step", line);
  record.submit = row.time(kSubmit);
  record.eligible = row.time(kEligible);
  record.start = row.time(kStart);
  record.run = row.duration(kRun);
  record.limit = row.duration(kLimit);
  record.gpus = row.count(kGpus);
  record.slots = row.count(kSlots);
  record.nodes = row.count(kNodes);
  if (const int64_t each = row.count(kGpusPerNode); !has(kGpus) && each > 0 && record.nodes > 0)
    record.gpus = std::min(each, kMostDevices + 1) * std::min(record.nodes, kMostDevices + 1);
  const Time end = row.time(kEnd);
  const Time wait = row.duration(kWait);
  if (!row.flaw().empty()) return builder.skip(kUnreadable, line, row.flaw());

  // Databases write 0 for a start that never came.
  if (record.start == 0 && record.submit > kDay) record.start = -1;
  if (record.start < 0 && wait >= 0) record.start = record.submit + wait;
  if (record.run < 0 && record.start >= 0 && end >= 0) record.run = end - record.start;
  for (const Field field : {kTres, kGres, kRequestedTres}) {
    const std::string_view tres = row.text(field);
    if (tres.empty()) continue;
    if (record.slots <= 0) record.slots = count_in_tres(tres, "cpu");
    if (record.nodes <= 0) record.nodes = count_in_tres(tres, "node");
    if (record.gpu_type.empty()) record.gpu_type = gpu_type_in(tres);
    if (record.gpus > 0) continue;
    record.gpus = gpus_in_tres(tres);
    // A request for generic resources is for each node, and an allocation is the whole job's.
    if (field == kGres && bare_[sources_[kGres].column] != "allocgres") {
      record.gpus =
          std::min(record.gpus, kMostDevices + 1) * std::clamp<int64_t>(record.nodes, 1, kMostDevices);
    }
  }
  const std::string state = lower_case(row.text(kState));
  const bool has_no_nodes = is_sacct_ && has(kTres) && row.text(kTres).empty();
  if (state == "pending" || (record.run <= 0 && ((has(kStart) && record.start < 0) || has_no_nodes))) {
    record.state = TraceRecord::State::kNeverStarted;
  } else if (is_any_of(state, {"running", "suspended"}) ||
             (has(kEnd) && end < 0 && (is_sacct_ || record.run < 0))) {
    record.state = TraceRecord::State::kRunning;
  }
  builder.add(record, line);
}

}  // namespace keel::sim
