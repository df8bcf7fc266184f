#include "simulate/schedule/zones.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>

#include "base/error.h"
#include "base/units.h"

namespace keel::sim {
namespace {

// Recurring reservations are followed this far ahead.
constexpr int kMostOccurrences = 2000;

Time first_start(const ReservationRule& rule, Time first_submit) {
  using Clock = ReservationRule::Clock;
  if (rule.clock == Clock::kDate) return rule.start;
  if (rule.clock == Clock::kAfterFirstJob) return first_submit + rule.start;
  const Time cycle = rule.clock == Clock::kOfDay ? kDay : 7 * kDay;
  const Time monday = -3 * kDay;  // 1970 began on a Thursday
  Time start = first_submit - (first_submit - monday) % cycle + rule.start - 2 * cycle;
  while (start + rule.duration <= first_submit) start += cycle;
  return start;
}

}  // namespace

Zones::Zones(const Site& site, const Policy& policy, Time first_submit)
    : is_pool_(site.devices_per_node == 0) {
  const int64_t unit = std::max(1, site.devices_per_node);
  const int64_t total = site.devices / unit;
  const auto units = [&](const auto& rule) {
    if (is_pool_ && rule.devices.nodes > 0)
      refuse("{}: counts nodes, and the cluster has none; add --devices-per-node or --cluster", rule.place);
    return ceil_div(rule.devices.of(site.devices, unit), unit);
  };
  std::set<int64_t> cuts = {0, total};

  // Guarantees take nodes from the front.
  std::vector<int64_t> ends;
  for (const GuaranteeRule& rule : policy.guarantees) {
    guaranteed_.push_back(units(rule) * unit);
    ends.push_back((ends.empty() ? 0 : ends.back()) + units(rule));
    if (ends.back() > total) {
      refuse(
          "{}: with this one the guarantees come to {} devices in whole nodes, and the cluster has {}; lower "
          "them",
          rule.place, format_count(ends.back() * unit), format_count(site.devices));
    }
    cuts.insert(ends.back());
  }

  // Reservations take them from the back, below any that are active at the same time.
  std::vector<std::pair<int64_t, int64_t>> ranges;
  for (const ReservationRule& rule : policy.reservations) {
    reservations_.emplace_back(rule).start = first_start(rule, first_submit);
    int64_t top = total;
    for (size_t other = 0; other < ranges.size(); ++other) {
      const bool stops_all = policy.reservations[other].owners.is_empty() && ranges[other].first == 0;
      if (!stops_all && overlap(other, ranges.size())) top = std::min(top, ranges[other].first);
    }
    if (top < units(rule) && rule.owners.is_empty()) top = total;
    if (top < units(rule)) {
      refuse(
          "{}: needs {} devices, and the cluster has {} that are not reserved at that time; lower it or move "
          "it",
          rule.place, format_count(units(rule) * unit), format_count(top * unit));
    }
    ranges.emplace_back(top - units(rule), top);
    cuts.insert({ranges.back().first, top});
  }

  for (auto cut = cuts.begin(); *cut < total; ++cut) {
    Zone zone = {static_cast<int32_t>(*cut), static_cast<int32_t>(*std::next(cut) - *cut)};
    const auto end = std::ranges::upper_bound(ends, *cut);
    if (end != ends.end()) zone.guarantee = static_cast<int32_t>(end - ends.begin());
    for (size_t i = 0; i < ranges.size(); ++i) {
      if (*cut >= ranges[i].first && *cut < ranges[i].second) zone.reservations |= uint64_t{1} << i;
    }
    zones_.push_back(zone);
  }
}

bool Zones::overlap(size_t a, size_t b) const {
  Time time = -kNever;
  for (int i = 0; i < kMostOccurrences; ++i) {
    const Period one = period(a, time);
    const Period other = period(b, time);
    time = std::max(one.from, other.from);
    if (time == kNever) break;
    if (time < std::min(one.to, other.to)) return true;
  }
  return false;
}

void Zones::rank(Access& access) const {
  access.zones.resize(zones_.size());
  std::iota(access.zones.begin(), access.zones.end(), 0);
  std::ranges::stable_sort(access.zones, {}, [&](int32_t number) {
    const Zone& zone = zones_[number];
    const int by_guarantee = zone.guarantee < 0 ? 1 : has_bit(access.guarantees, zone.guarantee) ? 0 : 2;
    return std::tuple((zone.reservations & access.reservations) == 0, by_guarantee,
                      std::popcount(zone.reservations));
  });
}

void Zones::close_loans(size_t guarantee, bool closed) {
  closed_ = (closed_ & ~(uint64_t{1} << guarantee)) | (uint64_t{closed} << guarantee);
}

Time Zones::loan(int32_t zone, const Request& request) const {
  const int32_t guarantee = zones_[zone].guarantee;
  if (guarantee < 0 || has_bit(request.access->guarantees, guarantee)) return kNever;
  const bool is_closed = request.reach != Reach::kAllLoans && has_bit(closed_, guarantee);
  return is_closed || request.reach == Reach::kWithoutLoans ? 0 : request.access->loans[guarantee];
}

Time Zones::longest_under_rules(int32_t zone, const Request& request, Time now) const {
  Time longest = loan(zone, request);
  if (request.reach == Reach::kIgnoringReservations) return longest;
  if (request.reach == Reach::kOutlivingReservations) longest = std::min(longest, kill_time(zone, now) - now);
  if (request.reach == Reach::kOwn) {
    const int32_t guarantee = zones_[zone].guarantee;
    const bool is_guaranteed = guarantee >= 0 && has_bit(request.access->guarantees, guarantee);
    if (!is_guaranteed &&
        (zones_[zone].reservations & request.access->reservations & active_reservations(now)) == 0)
      return 0;
  }
  for (uint64_t rest = zones_[zone].reservations & ~request.access->reservations; rest != 0;
       rest &= rest - 1) {
    longest = std::clamp<Time>(period(std::countr_zero(rest), now).from - now, 0, longest);
  }
  return longest;
}

Time Zones::opens(int32_t zone, const Request& request, Time from) const {
  if (loan(zone, request) < request.duration) return kNever;
  for (int i = 0; i < kMostOccurrences; ++i) {
    const Time before = from;
    for (uint64_t rest = zones_[zone].reservations & ~request.access->reservations; rest != 0;
         rest &= rest - 1) {
      const ReservationRule& rule = reservations_[std::countr_zero(rest)];
      const Period next = period(std::countr_zero(rest), from);
      if (next.from >= from + request.duration) continue;
      from = next.to;
      if (rule.every == 0 || rule.every - rule.duration >= request.duration) continue;
      if (rule.times == 0) return kNever;
      from = rule.start + (rule.times - 1) * rule.every + rule.duration;
    }
    if (from == before) return from;
  }
  return kNever;
}

bool Zones::ever_admits(const Request& request, Time from) const {
  for (const ReservationRule& rule : reservations_) from = std::max(from, rule.start);
  for (int i = 0; i < kMostOccurrences && from < kNever; ++i) {
    int64_t open = 0;
    Time next = kNever;
    for (int32_t zone = 0; zone < std::ssize(zones_); ++zone) {
      const Time time = opens(zone, request, from);
      if (time == from) open += zones_[zone].size;
      if (time > from) next = std::min(next, time);
    }
    if (open >= (is_pool_ ? request.shape.devices : request.shape.all_nodes())) return true;
    from = next;
  }
  return false;
}

Zones::Period Zones::period(size_t reservation, Time now) const {
  const ReservationRule& rule = reservations_[reservation];
  Time from = rule.start;
  if (now >= from + rule.duration) {
    if (rule.every == 0) return {};
    const int64_t past = (now - from - rule.duration) / rule.every + 1;
    if (rule.times > 0 && past >= rule.times) return {};
    from += past * rule.every;
  }
  return {from, from + rule.duration};
}

uint64_t Zones::active_reservations(Time now) const {
  uint64_t active = 0;
  for (size_t i = 0; i < reservations_.size(); ++i) active |= uint64_t{period(i, now).from <= now} << i;
  return active;
}

Time Zones::next_boundary(Time now) const {
  Time next = kNever;
  for (size_t i = 0; i < reservations_.size(); ++i) {
    const Period one = period(i, now);
    next = std::min(next, one.from > now ? one.from : one.to);
  }
  return next;
}

Time Zones::kill_time(int32_t zone, Time now) const {
  Time time = kNever;
  for (uint64_t rest = zones_[zone].reservations; rest != 0; rest &= rest - 1) {
    const Period next = period(std::countr_zero(rest), now);
    if (next.from <= now && reservations_[std::countr_zero(rest)].kills) time = std::min(time, next.to);
  }
  return time;
}

}  // namespace keel::sim
