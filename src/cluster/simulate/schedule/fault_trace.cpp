// Reads a trace of node faults in the form that InfiniteHBD's has.
#include <algorithm>
#include <cmath>

#include "cluster/simulate/schedule/faults.h"
#include "core/base/error.h"
#include "core/base/file.h"
#include "core/base/json.h"
#include "core/recipe/setting.h"

namespace keel::sim {
namespace {

struct Event {
  Time time;
  int32_t node;
  bool starts;
};

std::vector<Event> read_events(const Path& file, Names& nodes) {
  const std::string text = decode_recipe(read_file(file, int64_t{256} << 20), file);
  if (text.find('[') != text.find_first_not_of(" \t\r\n")) {
    refuse(
        "{}: is not a JSON list of fault events, as docs/simulate.md describes it; for a rate of failures, "
        "use --mtbf-hours",
        file);
  }
  const Json list = parse_json(text, file.native());
  std::vector<Event> events;
  for (const Json& item : list) {
    const auto field = [&](const char* key) { return item.is_object() ? item.value(key, Json()) : Json(); };
    const Json days = field("event_time");
    const Json type = field("event_type");
    if (field("node_id").is_null() || !days.is_number() || days < 0 || days > 36500 ||
        (type != "fault_start" && type != "fault_end")) {
      refuse(
          "{}: event {} needs a \"node_id\", an \"event_time\" in days from 0 to 36,500, and an "
          "\"event_type\" of "
          "\"fault_start\" or \"fault_end\"",
          file, events.size() + 1);
    }
    events.push_back({std::llround(days.get<double>() * kDay), nodes.number(json_line(field("node_id"))) - 1,
                      type == "fault_start"});
  }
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
