// Tells a trace's format.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "simulate/workload/formats.h"
#include "simulate/workload/values.h"

namespace keel::sim {
namespace {

bool is_swf(std::string_view sample) {
  for (int tried = 0; !sample.empty() && tried < 3;) {
    const std::string_view line = trimmed(take_line(sample));
    if (line.starts_with("; Version") || line.starts_with("; MaxProcs")) return true;
    if (line.empty() || line[0] == ';' || line[0] == '#') continue;
    const Words words = split_words(line);
    const auto is_number = [](std::string_view word) { return parse_number(word).has_value(); };
    if (words.size() >= 18 && std::all_of(words.begin(), words.begin() + 11, is_number)) return true;
    ++tried;
  }
  return false;
}

bool starts_a_line(std::string_view sample, const std::string& text) {
  return sample.starts_with(text) || sample.find('\n' + text) != std::string_view::npos;
}

void read_trace(const Path& file, WorkloadBuilder& builder) {
  builder.begin_file(file);
  Lines lines(file, builder.options().encoding);
  lines.refuse_undecoded(kPassEncoding);
  const std::string_view sample = trimmed(lines.sample());
  if (sample.empty()) return builder.remark(fmt::format("{} is empty", file));
  const bool is_json =
      sample[0] == '{' || sample[0] == '[' ||
      std::ranges::any_of(std::array{"{\n  ", "{\"jobs\"", "{\"meta\""},
                          [&](const char* start) { return starts_a_line(sample.substr(0, 4096), start); });
  const bool is_lsf = starts_a_line(sample, "\"JOB_FINISH\" ") || starts_a_line(sample, "\"JOB_NEW\" ") ||
                      sample.starts_with("\"EVENT_ADRSV_FINISH\" ") || sample.starts_with("\"JOB_RESIZE\" ");
  const auto reader = is_json          ? read_sacct_json
                      : is_lsf         ? read_lsb_acct
                      : is_swf(sample) ? read_swf
                                       : read_table;
  if (reader != read_table && !builder.options().columns.empty()) {
    refuse("{}: is no table, so --column cannot apply; leave it out", file);
  }
  reader(lines, builder);
}

}  // namespace

Workload read_traces(const std::vector<Path>& files, const TraceOptions& options) {
  WorkloadBuilder builder(options);
  for (const Path& file : files) read_trace(file, builder);
  return builder.finish();
}

}  // namespace keel::sim
