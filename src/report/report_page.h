// The page of `keel report`.
#pragma once

#include "report/run_charts.h"

namespace keel {

// Each colour serves a solid line and a dashed one.
inline constexpr size_t kMostReportedRuns = 2 * kChartColours;

std::string report_page(Runs runs);

}  // namespace keel
