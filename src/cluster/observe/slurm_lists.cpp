#include "cluster/observe/slurm_lists.h"

#include <algorithm>

namespace keel::observe {

Words gpu_entries_in(std::string_view text) {
  Words entries;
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

int64_t gpus_in(std::string_view text) {
  int64_t gpus = 0;
  for (std::string_view entry : gpu_entries_in(text)) {
    if (entry.starts_with("gpu=")) return count_in(entry.substr(4));
    if (entry.ends_with(')')) entry = entry.substr(0, entry.rfind('('));
    const std::string_view last = entry.substr(entry.find_last_of(":=") + 1);
    gpus += whole_number_in(last) ? count_in(last) : 1;
  }
  return std::min<int64_t>(gpus, 100'000'000);
}

int64_t tasks_in(std::string_view text) {
  int64_t tasks = 0;
  for (const std::string_view range : words_of(text.substr(0, text.find('%')), ",")) {
    const Words parts = words_of(range, "-:");
    const int64_t step = parts.size() > 2 ? std::max<int64_t>(count_in(parts[2]), 1) : 1;
    tasks +=
        1 + (parts.size() > 1 ? std::max<int64_t>(count_in(parts[1]) - count_in(parts[0]), 0) / step : 0);
  }
  return std::max<int64_t>(tasks, 1);
}

}  // namespace keel::observe
