// Reads a trace of node faults in the form that InfiniteHBD's has.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json.h"
#include "base/units.h"
#include "simulate/schedule/faults.h"
#include "simulate/workload/lines.h"
#include "simulate/workload/values.h"

namespace keel::sim {
namespace {

struct Event {
  Time time;
  int32_t node;
  bool starts;
};

Event read_event(const std::string& object, const std::string& place, Names& nodes) {
  const Json item = parse_json(object, place);
  // Tools that go by way of a table quote numbers.
  const auto text = [&](const char* key) {
    const Json value = item.value(key, Json());
    return value.is_string() ? value.get<std::string>() : value.is_number() ? value.dump() : "";
  };
  const double days = parse_number(text("event_time")).value_or(-1);
  const std::string node = text("node_id");
  const std::string type = text("event_type");
  if (node.empty()) refuse(R"({}: the event has no "node_id"; give it a name or a number)", place);
  if (days < 0 || days > 36500)
    refuse(R"({}: "event_time" is {}; give days from 0 to 36,500)", place, quote(text("event_time")));
  if (type != "fault_start" && type != "fault_end")
    refuse(R"({}: "event_type" is {}; use "fault_start" or "fault_end")", place, quote(type));
  return {std::llround(days * kDay), nodes.number(node) - 1, type == "fault_start"};
}

std::vector<Event> read_events(const Path& file, Names& nodes) {
  constexpr int64_t kMostEvents = 10'000'000;
  constexpr size_t kMostEventBytes = 1 << 20;
  Lines lines(file);
  lines.refuse_undecoded("");
  if (!trimmed(lines.sample()).starts_with('[')) {
    refuse(
        "{}: is not a JSON list of fault events, as docs/simulate.md describes it; for a rate of failures, "
        "use --mtbf-hours",
        file);
  }
  std::vector<Event> events;
  JsonListReader reader("", /*may_be_bare=*/true, [&](const std::string& object, int64_t line) {
    if (std::ssize(events) == kMostEvents)
      refuse("{}: has more than {} events; give a shorter period", file, format_count(kMostEvents));
    events.push_back(
        read_event(object, fmt::format("{}, event {} on line {}", file, events.size() + 1, line), nodes));
  });
  lines.read_json(reader, kMostEventBytes, "close its quotes and braces");
  std::ranges::stable_sort(events, {},
                           [](const Event& event) { return std::pair(event.time, !event.starts); });
  return events;
}

}  // namespace

FaultTrace read_fault_trace(const Path& file, int64_t nodes) {
  Names names;
  const std::vector<Event> events = read_events(file, names);
  const int64_t named = std::ssize(names) - 1;
  if (named > nodes)
    refuse("{}: names {} nodes, but {} were watched; give their number with --fault-nodes", file, named,
           nodes);
  FaultTrace trace = {.nodes = nodes, .span = events.empty() ? 0 : (events.back().time / kDay + 1) * kDay};
  std::vector<int> open(named);
  std::vector<size_t> latest(named);
  for (const Event& event : events) {
    const int before = open[event.node];
    open[event.node] = std::max(0, before + (event.starts ? 1 : -1));
    if (event.starts && before == 0) {
      latest[event.node] = trace.outages.size();
      trace.outages.push_back({event.time, trace.span, event.node});
    } else if (!event.starts && before == 1) {
      FaultTrace::Outage& outage = trace.outages[latest[event.node]];
      outage.end = std::max(event.time, outage.start + 1);
    }
  }
  if (trace.outages.empty())
    refuse("{}: holds no \"fault_start\"; give --failures none for a cluster that never fails", file);
  return trace;
}

}  // namespace keel::sim
