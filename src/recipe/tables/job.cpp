#include "recipe/tables/job.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <sstream>

#include "recipe/tables/readers.h"

namespace keel {
namespace {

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

JobRecipe read_job(const TableReader& table) {
  constexpr int64_t kMostNodes = 1 << 20;
  JobRecipe job;
  job.name = read_line(table, "name");
  job.account = read_line(table, "account");
  job.queue = read_line(table, "queue");
  job.seconds = table.seconds("time");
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
