#include "scheduler/slurm/tres.h"

#include <algorithm>
#include <cmath>

#include "base/strings.h"

namespace keel {

std::optional<int64_t> parse_count(std::string_view text) {
  const bool has_k = text.ends_with('K');
  const std::optional<double> value = parse_number(text.substr(0, text.size() - (has_k ? 1 : 0)));
  if (!value || (!has_k && *value != std::floor(*value))) return std::nullopt;
  return std::llround(*value * (has_k ? 1024 : 1));
}

std::vector<std::string_view> gpu_entries_in(std::string_view text) {
  std::vector<std::string_view> entries;
  size_t start = 0;
  bool is_inside = false;
  for (size_t i = 0; i <= text.size(); ++i) {
    if (i < text.size()) is_inside = text[i] == '(' || (is_inside && text[i] != ')');
    if (i < text.size() && (is_inside || text[i] != ',')) continue;
    std::string_view entry = text.substr(start, i - start);
    start = i + 1;
    if (entry.starts_with("gres/") || entry.starts_with("gres:")) entry.remove_prefix(5);
    if (entry.substr(0, entry.find_first_of(":=(")) == "gpu") entries.push_back(entry);
  }
  return entries;
}

int64_t gpus_in_tres(std::string_view text) {
  constexpr int64_t kMostGpus = 100'000'000;
  int64_t gpus = 0;
  for (std::string_view entry : gpu_entries_in(text)) {
    if (entry.ends_with(')')) entry = entry.substr(0, entry.rfind('('));
    const std::string_view last = entry.substr(entry.find_last_of(":=") + 1);
    const int64_t count = std::clamp<int64_t>(parse_count(last).value_or(1), 0, kMostGpus);
    // The plain count includes those by type.
    if (entry.starts_with("gpu=")) return count;
    gpus += count;
  }
  return std::min(gpus, kMostGpus);
}

int64_t count_in_tres(std::string_view text, std::string_view name) {
  for (const std::string_view item : split_words(text, ",")) {
    if (item.starts_with(name) && item.substr(name.size()).starts_with('=')) {
      return parse_count(item.substr(name.size() + 1)).value_or(-1);
    }
  }
  return -1;
}

}  // namespace keel
