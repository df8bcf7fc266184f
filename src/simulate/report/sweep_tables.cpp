// A sweep's tables, with a row for each variant.
#include <algorithm>
#include <cmath>

#include "base/console.h"
#include "base/units.h"
#include "simulate/report/report.h"

namespace keel::sim {
namespace {

std::string format_figure(const Figure& figure, double value) {
  switch (figure.unit) {
    case Figure::Unit::kShare:
      return fmt::format("{:.2f}%", 100 * value);
    case Figure::Unit::kSeconds:
      return format_wait(value);
    case Figure::Unit::kRatio:
      return fmt::format("{:.2f}", value);
    default:
      return value == std::floor(value) ? format_count(std::llround(value)) : format_hours(value);
  }
}

Table figures_table(const Study& study, size_t seeds) {
  Table table = {
      "Settings; of those that drop the fewest jobs, * marks the unbeaten in worst wait and in utilization "
      "less lost",
      {{"policy", ""}}};
  if (seeds > 1) table.title += fmt::format(". Means of {} seeds, over their 95% intervals", seeds);
  for (const Figure& figure : compared_figures()) table.rows[0].emplace_back(figure.heading);
  for (const Variant& variant : study.variants) {
    std::vector<std::string> means = {printable_line(variant.label), variant.is_on_frontier ? "*" : ""};
    std::vector<std::string> margins(2);
    for (size_t i = 0; i < variant.results.size(); ++i) {
      const std::optional<Interval>& interval = variant.results[i].interval;
      means.push_back(interval ? format_figure(compared_figures()[i], interval->mean) : "-");
      margins.push_back(interval ? "±" + format_figure(compared_figures()[i], interval->margin) : "");
    }
    table.rows.push_back(std::move(means));
    if (variant.trials.size() > 1) table.rows.push_back(std::move(margins));
  }
  return table;
}

Table verdicts_table(const Study& study) {
  Table table = {"What is better beyond the intervals", {{"in", "unbeaten"}}};
  std::map<std::string, size_t> numbers;
  std::map<size_t, std::vector<const Variant*>> scenarios;
  for (const Variant& variant : study.variants) {
    if (variant.competes)
      scenarios[numbers.try_emplace(variant.scenario, numbers.size()).first->second].push_back(&variant);
  }
  bool has_rivals = false;
  for (const auto& [number, rivals] : scenarios) {
    has_rivals |= rivals.size() > 1;
    for (size_t i = 0; i < compared_figures().size(); ++i) {
      std::vector<std::string> best;
      for (const Variant* rival : rivals) {
        if (!rival->results[i].is_beaten) best.push_back(rival->label);
      }
      if (best.size() < rivals.size())
        table.rows.push_back({compared_figures()[i].heading, list_labels(best)});
    }
  }
  if (has_rivals)
    table.rows.push_back({table.rows.size() > 1 ? "all else" : "all figures", "no clear difference"});
  return table;
}

// Empty but for its header unless the devices are swept.
Table capacity_table(const Study& study) {
  Table table = {fmt::format("The fewest devices with which every job fits, and none waits over {}",
                             printable_line(study.starved)),
                 {{"policy", "devices"}}};
  std::map<std::string, std::vector<const Variant*>> series;
  for (const Variant& variant : study.variants) {
    if (variant.label != variant.but_devices) series[variant.but_devices].push_back(&variant);
  }
  for (auto& [name, variants] : series) {
    const auto site = [&](const Variant* variant) -> const Site& {
      return study.trials[variant->trials[0]].site;
    };
    std::ranges::stable_sort(variants, {}, [&](const Variant* variant) { return site(variant).devices; });
    const auto held_back = [&](const Variant* variant) {
      int64_t jobs = 0;
      for (const size_t trial : variant->trials) jobs += study.trials[trial].summary.held_back;
      return jobs;
    };
    const auto enough = std::ranges::find_if(variants, [&](const Variant* variant) {
      return held_back(variant) <= held_back(variants.back()) &&
             std::ranges::all_of(variant->trials, [&](size_t trial) {
               const Summary& summary = study.trials[trial].summary;
               return summary.waits.starved == 0 && summary.too_large == 0;
             });
    });
    std::string devices = "more than were tried";
    if (enough != variants.end()) {
      devices = format_count(site(*enough).devices);
      for (const GpuType& type : site(*enough).types)
        devices += fmt::format(", {} {}", format_count(type.devices), type.name);
    }
    table.rows.push_back({printable_line(name), printable_line(devices)});
  }
  return table;
}

}  // namespace

std::vector<Table> sweep_tables(const Study& study) {
  size_t seeds = 1;
  for (const Variant& variant : study.variants) seeds = std::max(seeds, variant.trials.size());
  std::vector<Table> tables = {figures_table(study, seeds), capacity_table(study)};
  if (seeds > 1) tables.push_back(verdicts_table(study));
  std::erase_if(tables, [](const Table& table) { return table.rows.size() == 1; });
  return tables;
}

}  // namespace keel::sim
