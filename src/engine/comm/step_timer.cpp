#include "engine/comm/step_timer.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#include <array>
#include <utility>

#include "base/units.h"

namespace keel {
namespace {

// The calendar's time, so that ranks' traces line up, but never stepping.
double now() {
  static const double start = unix_seconds();
  static const Stopwatch since_start;
  return start + since_start.seconds();
}

// With it an event keeps its time. PyTorch 2.16 deprecates the second name.
template <class Flag = c10::EventFlag>
constexpr Flag timing_flag() {
  if constexpr (requires { Flag::TIMING; }) {
    return Flag::TIMING;
  } else {
    return Flag::BACKEND_DEFAULT;
  }
}

constexpr std::array<const char*, 7> kWaitNames = {"tensor communication",
                                                   "data communication",
                                                   "pipeline communication",
                                                   "bubble",
                                                   "expert communication",
                                                   "context communication",
                                                   "experts"};

}  // namespace

StepTimer::Span::Span(StepTimer& timer, Wait wait) : timer_(timer) {
  if (timer.is_in_step_)
    index_ = timer.open(timer.traced_ ? kWaitNames.at(static_cast<size_t>(wait)) : "", wait);
}

StepTimer::Span::Span(StepTimer& timer, std::string name) : timer_(timer) {
  if (timer.is_in_step_ && timer.traced_) index_ = timer.open(std::move(name), {});
}

StepTimer::Span::~Span() {
  try {
    if (index_) timer_.records_[*index_].last_mark = timer_.mark();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // A failed device fails the next operation too.
  }
}

size_t StepTimer::open(std::string name, std::optional<Wait> wait) {
  const size_t first = mark();
  records_.push_back({std::move(name), wait, first, first});
  return records_.size() - 1;
}

size_t StepTimer::mark() {
  const size_t index = host_marks_.size();
  if (!place_.is_cpu()) {
    if (index == device_marks_.size()) device_marks_.emplace_back(place_.type(), timing_flag());
    device_marks_[index].record(c10::impl::VirtualGuardImpl(place_.type()).getStream(place_));
  }
  host_marks_.push_back(now());
  return index;
}

void StepTimer::start_step(bool traced) {
  is_in_step_ = true;
  traced_ = traced;
  host_marks_.clear();
  records_.clear();
  mark();
}

std::vector<double> StepTimer::read_marks() const {
  std::vector<double> seconds = {0};
  for (size_t i = 1; i < host_marks_.size(); ++i) {
    if (place_.is_cpu()) {
      seconds.push_back(host_marks_[i] - host_marks_[0]);
    } else {
      seconds.push_back(device_marks_[i].query() ? device_marks_[0].elapsedTime(device_marks_[i]) / 1000
                                                 : seconds.back());
    }
  }
  return seconds;
}

RankTimes StepTimer::finish_step() {
  mark();
  is_in_step_ = false;
  const std::vector<double> marks = read_marks();
  RankTimes times{.compute_seconds = marks.back()};
  for (Record& record : records_) {
    const double seconds = marks[record.last_mark] - marks[record.first_mark];
    if (traced_)
      times.spans.push_back({std::move(record.name), host_marks_[0] + marks[record.first_mark], seconds});
    if (record.wait == Wait::kRoutedWork) times.routed_seconds += seconds;
    if (!record.wait || record.wait == Wait::kRoutedWork) continue;
    times.compute_seconds -= seconds;
    (record.wait == Wait::kBubble ? times.bubble_seconds : times.communication_seconds) += seconds;
    if (record.wait == Wait::kData) times.data_communication_seconds += seconds;
  }
  return times;
}

}  // namespace keel
