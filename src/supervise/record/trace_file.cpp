#include "supervise/record/trace_file.h"

#include <algorithm>

#include "base/file.h"

namespace keel {

void TraceFile::add(int64_t step, const StepResult& result) {
  if (events_.empty()) {
    origin_seconds_ = INFINITY;
    for (size_t rank = 0; rank < result.ranks.size(); ++rank) {
      events_.push_back({{"ph", "M"},
                         {"name", "process_name"},
                         {"pid", rank + 1},
                         {"args", {{"name", fmt::format("rank {}", rank)}}}});
      for (const TraceSpan& span : result.ranks[rank].times.spans)
        origin_seconds_ = std::min(origin_seconds_, span.start_seconds);
    }
  }
  for (size_t rank = 0; rank < result.ranks.size(); ++rank) {
    // A span must come before those that it holds.
    std::vector<TraceSpan> spans = result.ranks[rank].times.spans;
    std::ranges::sort(spans, {},
                      [](const TraceSpan& span) { return std::pair(span.start_seconds, -span.seconds); });
    const auto microseconds = [&](double seconds) { return std::llround((seconds - origin_seconds_) * 1e6); };
    for (const TraceSpan& span : spans) {
      const int64_t start = microseconds(span.start_seconds);
      events_.push_back({{"ph", "X"},
                         {"name", span.name},
                         {"pid", rank + 1},
                         {"tid", rank + 1},
                         {"ts", start},
                         {"dur", microseconds(span.start_seconds + span.seconds) - start},
                         {"args", {{"step", step}}}});
    }
  }
  --steps_left_;
  write_file_atomic(path_, json_line({{"traceEvents", events_}}) + "\n");
}

}  // namespace keel
