#include "engine/comm/timeline.h"

#include <numeric>
#include <utility>

#include "core/base/units.h"

namespace keel {
namespace {

// The calendar's time, so that ranks' traces line up, but never stepping.
double now() {
  static const double start = unix_seconds();
  static const Stopwatch since_start;
  return start + since_start.seconds();
}

constexpr std::array<const char*, 4> kWaitNames = {"tensor communication", "data communication",
                                                   "pipeline communication", "bubble"};

}  // namespace

Timeline::Span::Span(Timeline& timeline, Wait wait)
    : Span(timeline, kWaitNames.at(static_cast<size_t>(wait))) {
  total_ = &timeline.waited_.at(static_cast<size_t>(wait));
}

Timeline::Span::Span(Timeline& timeline, std::string name)
    : timeline_(timeline), name_(std::move(name)), start_(now()) {}

Timeline::Span::~Span() {
  const double seconds = now() - start_;
  if (total_ != nullptr) *total_ += seconds;
  if (timeline_.traced_) timeline_.spans_.push_back({std::move(name_), start_, seconds});
}

void Timeline::start_step(bool traced) {
  start_ = now();
  waited_ = {};
  traced_ = traced;
}

RankTimes Timeline::finish_step() {
  traced_ = false;
  const double waited = std::accumulate(waited_.begin(), waited_.end(), 0.0);
  const double bubble = waited_.at(static_cast<size_t>(Wait::kBubble));
  return {now() - start_ - waited, waited - bubble, waited_.at(static_cast<size_t>(Wait::kData)), bubble,
          std::exchange(spans_, {})};
}

}  // namespace keel
