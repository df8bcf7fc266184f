#include "recipe/cluster_keys.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <sstream>

#include "base/units.h"

namespace keel {
namespace {

// [DAYS-]HOURS:MINUTES:SECONDS. With one colon Slurm reads minutes and LSF hours, so that is not taken.
std::optional<double> parse_clock(std::string text) {
  if (std::ranges::count(text, ':') != 2 || text.find_first_not_of("0123456789:-") != std::string::npos)
    return {};
  std::ranges::replace(text, '-', 'd');
  text[text.find(':')] = 'h';
  text[text.find(':')] = 'm';
  return parse_seconds(text + 's');
}

std::optional<double> read_time(const TableReader& table, const std::string& key) {
  constexpr double kLongestSeconds = 1e10;
  const std::optional<std::string> text = table.string(key);
  if (!text) return {};
  const std::optional<double> seconds =
      text->find(':') == std::string::npos ? parse_seconds(*text) : parse_clock(*text);
  if (!seconds || *seconds <= 0 || *seconds > kLongestSeconds)
    table.reject(key, R"(must be a time such as "90s", "1h30m" or "24:00:00")");
  return seconds;
}

// Schedulers count in powers of 1,024 whatever the unit's spelling. "site" is 0.
std::optional<int64_t> read_memory(const TableReader& table, const std::string& key) {
  constexpr const char* kForm = R"(must be a size with its unit, such as "64G" or "512M", or "site")";
  constexpr double kMostBytes = 1e18;
  if (table.has(key) && !table.is_string(key)) table.reject(key, kForm);
  const std::optional<std::string> text = table.string(key);
  if (!text) return {};
  if (text == "site") return 0;
  double number = 0;
  const char* end = std::from_chars(text->data(), text->data() + text->size(), number).ptr;
  std::string unit(end, text->data() + text->size());
  std::erase(unit, ' ');
  std::ranges::transform(unit, unit.begin(), [](unsigned char c) { return std::toupper(c); });
  double scale = 1;
  for (const std::string prefix : {"K", "M", "G", "T"}) {
    scale *= 1024;
    const double bytes = std::ceil(number * scale);
    if ((unit == prefix || unit == prefix + "B" || unit == prefix + "IB") && bytes > 0 && bytes < kMostBytes)
      return static_cast<int64_t>(bytes);
  }
  table.reject(key, kForm);
  return {};
}

// A line end in a directive would turn the rest of it into a command.
void check_one_line(const TableReader& table, const std::string& key, const std::string& text) {
  if (std::ranges::any_of(text, [](unsigned char c) { return c < ' '; }))
    table.reject(key, "must be one line; remove the control character");
}

std::string read_line(const TableReader& table, const std::string& key) {
  std::string text = table.string(key).value_or("");
  check_one_line(table, key, text);
  return text;
}

}  // namespace

RecoveryRecipe read_recovery(const TableReader& table) {
  RecoveryRecipe recovery;
  recovery.retries = table.integer("retries", 0, 1'000'000).value_or(recovery.retries);
  recovery.shrink = table.boolean("shrink").value_or(recovery.shrink);
  recovery.skip_spikes = table.boolean("skip_spikes").value_or(recovery.skip_spikes);
  recovery.hook = table.string("hook").value_or("");
  recovery.exclude = table.path("exclude").value_or("");
  recovery.hang_seconds = read_time(table, "hang_after");
  recovery.failure_seconds = read_time(table, "failure_every");
  return recovery;
}

JobRecipe read_job(const TableReader& table) {
  constexpr int64_t kMostNodes = 1 << 20;
  JobRecipe job;
  job.name = read_line(table, "name");
  job.account = read_line(table, "account");
  job.queue = read_line(table, "queue");
  job.seconds = read_time(table, "time");
  job.nodes = table.integer("nodes", 1, kMostNodes);
  job.gpus_per_node = table.integer("gpus_per_node", 0, 1024).value_or(0);
  job.cpus_per_gpu = table.integer("cpus_per_gpu", 1, 4096);
  job.memory_bytes = read_memory(table, "memory");
  job.spares = table.integer("spares", 0, kMostNodes).value_or(0);
  job.continuation = table.choice("continuation", {"requeue", "chain", "none"}).value_or(job.continuation);
  job.options = table.strings("options").value_or(job.options);
  for (const std::string& option : job.options) {
    check_one_line(table, "options", option);
    if (!option.starts_with('-'))
      table.reject("options", R"(must hold the scheduler's flags, such as "--exclusive" or "-x")");
  }
  for (const std::string& lines : table.strings("setup").value_or(job.setup)) {
    std::istringstream text(lines);
    for (std::string line; std::getline(text, line);) job.setup.push_back(line.substr(0, line.find('\r')));
  }
  return job;
}

}  // namespace keel
