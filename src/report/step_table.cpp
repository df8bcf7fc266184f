#include "report/step_table.h"

#include <simdjson.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "base/encoding.h"
#include "base/error.h"
#include "base/signals.h"

namespace keel {

double StepTable::tokens_at(double wanted_step) const {
  if (step.empty()) return 0;
  const size_t row =
      std::min<size_t>(std::ranges::lower_bound(step, wanted_step) - step.begin(), step.size() - 1);
  // A branch has no line for the step that it starts from.
  return tokens[row] * wanted_step / step[row];
}

StepTable read_step_table(const Path& metrics) {
  StepTable table;
  if (!fs::exists(metrics)) return table;
  // Not mapped, since a supervisor that restarts its ranks shortens the file.
  std::ifstream file(metrics, std::ios::binary);
  if (!file) refuse("cannot open {}: {}", metrics, std::strerror(errno));
  simdjson::dom::parser parser;
  for (std::string text; std::getline(file, text) && !file.eof();) {
    throw_if_stop_requested();
    text.erase(0, text.size() - without_mark(text).size());
    if (text.find_first_not_of(" \t\r") == std::string::npos) continue;
    simdjson::dom::object line;
    const bool is_object = parser.parse(text).get(line) == simdjson::SUCCESS;
    const auto number = [&](std::string_view key, double otherwise = NAN) {
      double value = 0;
      return line[key].get(value) == simdjson::SUCCESS && std::abs(value) < 1e100 ? value : otherwise;
    };
    const double step = is_object ? number("step", 0) : 0;
    if (step < 1) {
      ++table.damaged_lines;
      continue;
    }
    table.step.push_back(step);
    table.tokens.push_back(number("tokens"));
    table.loss.push_back(number("loss"));
    table.grad_norm.push_back(number("grad_norm"));
    table.lr.push_back(number("lr"));
    table.tokens_per_second.push_back(number("tokens_per_second"));
    table.mfu.push_back(number("mfu"));
    table.seconds += number("step_seconds", 0);
    table.compute_seconds += number("compute_seconds", 0);
    table.communication_seconds += number("communication_seconds", 0);
    table.bubble_seconds += number("bubble_seconds", 0);
  }
  if (file.bad()) refuse("cannot read {}: {}", metrics, std::strerror(errno));
  return table;
}

}  // namespace keel
