// PlanReport::page.
#include <algorithm>
#include <cmath>

#include "base/units.h"
#include "charts/html_page.h"
#include "plan/report.h"

namespace keel {
namespace {

// A bar for each layout. Parts too small to see are added up, so that the colours last.
template <class PartsOf>
BarChart stacked(const char* title, const char* unit_name, double unit, std::span<const Candidate> layouts,
                 PartsOf parts_of) {
  constexpr size_t kMostBars = 20;
  constexpr size_t kMostParts = 7;
  BarChart chart{.title = title, .unit = unit_name, .stacked = true};
  for (const Candidate& one : layouts.first(std::min(layouts.size(), kMostBars))) {
    const Strategy& layout = one.layout;
    chart.categories.push_back(fmt::format(
        "{}. tensor {}{}, pipeline {}, data {}", chart.categories.size() + 1, layout.tensor,
        layout.context > 1 ? fmt::format(", context {}", layout.context) : "", layout.pipeline, layout.data));
    for (size_t i = 0; const auto& [name, value] : parts_of(one)) {
      if (i == chart.series.size()) chart.series.push_back({name});
      chart.series[i++].values.push_back(value / unit);
    }
  }
  if (chart.series.size() <= kMostParts) return chart;
  std::ranges::stable_sort(chart.series, std::greater(),
                           [](const BarSeries& part) { return std::ranges::max(part.values); });
  for (; chart.series.size() > kMostParts + 1; chart.series.pop_back()) {
    BarSeries& rest = chart.series[kMostParts];
    rest.name = "the rest";
    for (size_t i = 0; i < rest.values.size(); ++i) rest.values[i] += chart.series.back().values[i];
  }
  return chart;
}

// From a sixteenth of the request's devices to eight times as many, by doubling, where the cluster has them
// and a layout fits. Weak scaling keeps the batch of each device, and strong scaling the global batch.
void add_scaling(HtmlPage& page, const Platform& platform, const PlanRequest& request, bool is_weak) {
  page.heading(is_weak ? "Weak scaling" : "Strong scaling");
  page.paragraph(is_weak ? "The global batch grows with the devices. Each count has its own best layout."
                         : "The global batch stays the same. Each count of devices has its own best layout.");
  Chart chart{"Tokens a second",
              {.title = "devices", .log = true},
              {.title = "tokens/s", .log = true},
              {{.name = "predicted"}, {.name = "ideal", .dashed = true}}};
  Chart efficiency{"Speed of a device, against the smallest job's",
                   {.title = "devices", .log = true},
                   {.title = "%", .from_zero = true},
                   {{.name = "efficiency"}}};
  TableRows rows = {{"layout", "devices", "global batch", "step s", "tokens/s", "efficiency"}};
  PlanRequest scaled = request;
  scaled.fixed.data.reset();
  double first_device_rate = 0;
  for (int doublings = -4; doublings <= 3; ++doublings) {
    const double devices = std::ldexp(request.devices, doublings);
    const double batch = std::ldexp(request.global_batch, is_weak ? doublings : 0);
    if (devices != std::floor(devices) || !can_plan_for(platform.cluster, devices) || batch < 1 ||
        batch > kMostPlannedSize)
      continue;
    scaled.devices = devices;
    scaled.global_batch = std::llround(batch);
    const std::vector<Candidate> ranked = rank_layouts(platform, scaled);
    if (fitting(ranked).empty()) continue;

    const Candidate& best = ranked.front();
    const std::string layout = best.layout.describe();
    const double rate = static_cast<double>(scaled.global_batch * request.seq_len) / best.step_seconds;
    if (first_device_rate == 0) first_device_rate = rate / devices;
    const double share = rate / devices / first_device_rate;
    chart.x.ticks.push_back(devices);
    chart.series[0].points.push_back({devices, rate, layout});
    chart.series[1].points.push_back({devices, rate / share});
    efficiency.series[0].points.push_back({devices, 100 * share, layout});
    rows.push_back({layout, format_count(scaled.devices), format_count(scaled.global_batch),
                    fmt::format("{:.4g}", best.step_seconds), format_count(std::llround(rate)),
                    fmt::format("{:.0f}%", 100 * share)});
  }
  efficiency.x.ticks = chart.x.ticks;
  page.lines(chart);
  page.lines(efficiency);
  page.table(rows);
}

}  // namespace

std::string PlanReport::page() const {
  HtmlPage page(title());
  for (const std::string& line : summary()) page.paragraph(line);
  page.heading("Layouts");
  page.table(layout_table());
  page.bars(stacked("Where the time of a step goes", "seconds", 1, shown,
                    [](const Candidate& one) { return one.time.parts(); }));
  page.bars(stacked("What fills the fullest rank", "GiB", kGib, shown,
                    [](const Candidate& one) { return one.memory.parts(); }));
  if (tokens) {
    page.heading("The whole run");
    TableRows rows = campaign_table();
    rows.insert(rows.begin(), std::vector<std::string>{"with the first layout", "predicted"});
    page.table(rows);
  }
  add_scaling(page, platform, request, true);
  add_scaling(page, platform, request, false);
  page.heading("What this rests on");
  page.list(caveats());
  page.list(platform.cluster.sources);
  return page.html();
}

}  // namespace keel
