// The devices of one node that are free from now on, as the scheduler expects them to be.
#pragma once

#include <algorithm>
#include <vector>

#include "simulate/workload/workload.h"

namespace keel::sim {

class AvailabilityProfile {
  struct Change {
    Time time;
    int32_t devices;
  };

 public:
  // Walks forward in time. Any change to the profile voids it.
  class Cursor {
   public:
    // Without `releases`, running jobs are taken never to end.
    Cursor(const AvailabilityProfile& profile, Time time, bool releases = true)
        : release_(profile.releases_.data()),
          releases_end_(release_ + (releases ? profile.releases_.size() : 0)),
          hold_(profile.holds_.data()),
          holds_end_(hold_ + profile.holds_.size()),
          free_(profile.free_) {
      advance_to(time);
    }

    int32_t free() const { return free_; }
    Time next_hold_change() const { return hold_ == holds_end_ ? kNever : hold_->time; }
    Time next_change() const {
      return std::min(next_hold_change(), release_ == releases_end_ ? kNever : release_->time);
    }

    void advance_to(Time time) {
      for (; release_ != releases_end_ && release_->time <= time; ++release_) free_ += release_->devices;
      for (; hold_ != holds_end_ && hold_->time <= time; ++hold_) free_ += hold_->devices;
    }

    // Moves to the first time before `end` with fewer than `devices` free, and returns it; else kNever.
    Time advance_to_shortage(int32_t devices, Time end = kNever) {
      // Only a hold takes devices away.
      for (Time time = next_hold_change(); time < end; time = next_hold_change()) {
        advance_to(time);
        if (free_ < devices) return time;
      }
      return kNever;
    }

    // The fewest that are free from here until `end`.
    int32_t least_until(Time end) const {
      int32_t least = free_;
      for (Cursor ahead = *this; least > 0 && ahead.advance_to_shortage(least, end) != kNever;)
        least = ahead.free_;
      return std::max(least, 0);
    }

   private:
    const Change* release_;
    const Change* releases_end_;
    const Change* hold_;
    const Change* holds_end_;
    int32_t free_;
  };

  explicit AvailabilityProfile(int32_t devices) : free_(devices) {}

  // Whatever is held.
  int32_t free() const { return free_; }
  bool is_held() const { return !holds_.empty(); }

  // A negative count undoes either.
  void occupy(int32_t devices, Time until) {
    free_ -= devices;
    add(releases_, until, devices);
  }
  void hold(int32_t devices, Time from, Time to) {
    add(holds_, from, -devices);
    add(holds_, to, devices);
  }

  // When running jobs will have left `devices` free, whatever is held. Long ago if they are free now.
  Time ready(int32_t devices) const {
    int32_t free = free_;
    if (free >= devices) return -kNever;
    for (const Change& release : releases_) {
      free += release.devices;
      if (free >= devices) return release.time;
    }
    return kNever;
  }

  // Until when `devices` stay free; `now` if they are not.
  Time lasts(int32_t devices, Time now, bool releases = true) const {
    Cursor cursor(*this, now, releases);
    return cursor.free() < devices ? now : cursor.advance_to_shortage(devices);
  }

  // The first time from `from` on when `devices` are free for `duration`, or any time from `give_up` on.
  Time earliest(int32_t devices, Time duration, Time from, Time give_up = kNever) const {
    Cursor cursor(*this, from);
    while (from < give_up) {
      if (cursor.free() >= devices && cursor.advance_to_shortage(devices, from + duration) == kNever) break;
      cursor.advance_to(from = cursor.next_change());
    }
    return from;
  }

 private:
  static void add(std::vector<Change>& changes, Time time, int32_t devices) {
    const auto at = std::ranges::lower_bound(changes, time, {}, &Change::time);
    if (at == changes.end() || at->time != time) {
      changes.insert(at, {time, devices});
    } else if (at->devices + devices == 0) {
      changes.erase(at);
    } else {
      at->devices += devices;
    }
  }

  int32_t free_;
  std::vector<Change> releases_;  // by running jobs, at their limits
  std::vector<Change> holds_;     // for jobs that are planned
};

}  // namespace keel::sim
