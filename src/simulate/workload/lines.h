// The lines of a file, compressed or not, without holding all of it.
#pragma once

#include <deque>
#include <optional>

#include "text/corpus/json_cutter.h"
#include "text/corpus/text_stream.h"

namespace keel::sim {

inline constexpr size_t kLongestRecordBytes = size_t{64} << 20;

class Lines {
 public:
  explicit Lines(const Path& file, const std::string& encoding = "auto");

  // As in TextStream.
  void refuse_undecoded(std::string_view how_to_name) { stream_.refuse_undecoded(how_to_name); }
  const Encoding& encoding() const { return stream_.encoding(); }

  // The first few hundred kilobytes. Only before anything else is read.
  std::string_view sample() const { return stream_.text(); }
  // The line that is `ahead` lines after the next, without its end. Valid until the next pop().
  std::optional<std::string_view> peek(size_t ahead = 0);
  void pop(size_t count = 1);
  // The number of the next line, from 1.
  int64_t number() const { return number_; }
  // Instead of lines: gives all the text to `reader`. Refuses an object above `most_bytes`, with this advice.
  void read_json(JsonListReader& reader, size_t most_bytes, std::string_view cure);

 private:
  struct Block {
    std::string text;
    size_t lines = 0;  // that are still in lines_
  };
  bool read_block();

  Path file_;
  TextStream stream_;
  std::deque<Block> blocks_;
  std::deque<std::string_view> lines_;
  int64_t number_ = 1;
};

}  // namespace keel::sim
