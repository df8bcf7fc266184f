// The Standard Workload Format of the Parallel Workloads Archive: a job a line, in 18 numbers.
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>

#include "simulate/workload/formats.h"
#include "simulate/workload/values.h"

namespace keel::sim {
namespace {

enum Field : uint8_t {
  kId,
  kSubmitted,
  kWait,
  kRun,
  kAllocated,
  kRequested = 7,
  kLimit,
  kStatus = 10,
  kUserId,
  kGroup,
  kQueueId = 14,
  kFields = 18
};
using SwfFields = std::array<std::string_view, kFields>;

// A bit for each of the first 64 bytes that is above a space.
uint64_t word_bytes(std::string_view text) {
  std::array<uint64_t, 8> eights = {};
  std::memcpy(eights.data(), text.data(), std::min(text.size(), sizeof eights));
  uint64_t bits = 0;
  for (size_t i = 0; i < eights.size(); ++i) {
    constexpr uint64_t kEach = 0x0101010101010101;
    const uint64_t bytes =
        std::endian::native == std::endian::little ? eights[i] : __builtin_bswap64(eights[i]);
    const uint64_t tops = (((bytes & (0x7F * kEach)) + 0x5F * kEach) | bytes) & (0x80 * kEach);
    bits |= (tops * 0x0002040810204081 >> 56) << (8 * i);
  }
  return bits;
}

// By masks, since a loop over the bytes mispredicts a branch at both ends of every word.
size_t split_fields(std::string_view line, SwfFields& words) {
  size_t count = 0;
  size_t from = 0;
  bool in_word = false;
  for (size_t base = 0; base <= line.size(); base += 64) {
    const uint64_t bits = word_bytes(line.substr(base));
    for (uint64_t edges = bits ^ (bits << 1 | uint64_t{in_word}); edges != 0; edges &= edges - 1) {
      const size_t at = base + std::countr_zero(edges);
      if (in_word) words[count++] = {line.data() + from, at - from};
      if (count == kFields) return count;
      in_word = !in_word;
      from = at;
    }
  }
  return count;
}

std::optional<int64_t> whole(std::string_view word) {
  int32_t value = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (error == std::errc() && end == word.data() + word.size()) return value;
  const std::optional<double> number = parse_number(word);
  if (!number) return std::nullopt;
  return *number > 0 && *number < 1 ? 1 : std::llround(*number);
}

void read_swf_job(std::string_view line, int64_t number, Time origin, WorkloadBuilder& builder) {
  SwfFields words;
  if (const size_t count = split_fields(line, words); count < kFields) {
    return builder.skip(kUnreadable, number, fmt::format("{} fields, not 18", count));
  }
  std::array<int64_t, kFields> values = {};
  for (const Field field : {kSubmitted, kWait, kRun, kAllocated, kRequested, kLimit, kStatus}) {
    const std::optional<int64_t> value = whole(words[field]);
    if (!value)
      return builder.skip(kUnreadable, number, fmt::format("field {} is {}", field + 1, quote(words[field])));
    values[field] = *value;
  }
  // Such lines repeat, piece by piece, a job that has a line of its own.
  if (values[kStatus] >= 2 && values[kStatus] <= 4)
    return builder.skip("part of a job that was swapped out", number);
  const auto name = [&](Field field) { return words[field] == "-1" ? std::string_view() : words[field]; };
  TraceRecord record = {
      .id = name(kId), .user = name(kUserId), .group = name(kGroup), .queue = name(kQueueId)};
  if (values[kSubmitted] >= 0) record.submit = origin + values[kSubmitted];
  if (values[kWait] >= 0) record.start = record.submit + values[kWait];
  record.run = values[kRun];
  record.limit = values[kLimit];
  record.slots = values[kRequested] > 0 ? values[kRequested] : values[kAllocated];
  if (record.slots <= 0) return builder.skip("no size", number);
  record.gpus = record.slots;
  builder.add(record, number);
}

}  // namespace

void read_swf(Lines& lines, WorkloadBuilder& builder) {
  builder.remark("the Standard Workload Format counts processors, not GPUs; each is one device here");
  Time start = 0;
  Time zone = 0;
  for (; const auto next = lines.peek(); lines.pop()) {
    const std::string_view line = trimmed(*next);
    if (line.empty()) continue;
    if (line[0] != ';' && line[0] != '#') {
      read_swf_job(line, lines.number(), start > 0 ? start + zone : 0, builder);
      continue;
    }
    const Words words = split_words(line, ";: \t");
    const int64_t value = words.size() < 2 ? 0 : parse_count(words[1]).value_or(0);
    if (value == 0) continue;
    if (words[0] == "UnixStartTime") start = value;
    if (words[0] == "TimeZone") zone = value;
    if (words[0] == "MaxProcs" && value > 0 && value <= kMostDevices) builder.state_devices(value);
  }
}

}  // namespace keel::sim
