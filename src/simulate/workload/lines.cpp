#include "simulate/workload/lines.h"

#include "base/error.h"
#include "base/signals.h"
#include "base/strings.h"
#include "base/units.h"

namespace keel::sim {

Lines::Lines(const Path& file, const std::string& encoding) : file_(file), stream_(file, encoding, false) {
  stream_.normalise_line_ends();
}

void Lines::read_json(JsonListReader& reader, size_t most_bytes, std::string_view cure) {
  for (stream_.fill(1); !stream_.text().empty(); stream_.fill(1)) {
    throw_if_stop_requested();
    reader.add(stream_.take(stream_.text().size()));
    if (reader.held_bytes() > most_bytes)
      refuse("{}:{}: a record takes more than {} MiB; {}", file_, reader.line(), most_bytes >> 20, cure);
  }
  if (reader.is_cut_short()) refuse("{}:{}: the JSON is cut short; export it again", file_, reader.line());
}

bool Lines::read_block() {
  throw_if_stop_requested();
  while (!stream_.ended() && whole_lines(stream_.text()) == 0) {
    if (stream_.text().size() > kLongestRecordBytes) {
      refuse("{}:{}: a line is longer than {}; is this a trace?", file_, number_ + std::ssize(lines_),
             format_bytes(kLongestRecordBytes));
    }
    stream_.fill(2 * stream_.text().size() + 1);
  }
  const size_t bytes = stream_.ended() ? stream_.text().size() : whole_lines(stream_.text());
  if (bytes == 0) return false;
  Block& block = blocks_.emplace_back(Block{stream_.take(bytes)});
  for (std::string_view rest = block.text; !rest.empty(); ++block.lines)
    lines_.push_back(without_mark(take_line(rest)));
  return true;
}

std::optional<std::string_view> Lines::peek(size_t ahead) {
  while (lines_.size() <= ahead) {
    if (!read_block()) return std::nullopt;
  }
  return lines_[ahead];
}

void Lines::pop(size_t count) {
  for (; count > 0 && peek(); --count, ++number_) {
    lines_.pop_front();
    if (--blocks_.front().lines == 0) blocks_.pop_front();
  }
}

}  // namespace keel::sim
