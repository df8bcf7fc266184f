// A corpus file as UTF-8, from which the front is taken piece by piece.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/encoding.h"
#include "text/corpus/byte_stream.h"

namespace keel {

// Spare capacity after each piece, which simdjson may read.
inline constexpr size_t kPaddingBytes = 64;

class TextStream {
 public:
  // Reads are of one size, so that what a format sees of the start does not depend on who asks for how much.
  // A new stream has read one.
  static constexpr size_t kBlockBytes = size_t{256} << 10;

  // Reads the first few hundred kilobytes, by which a format can be judged.
  TextStream(const Path& file, const std::string& encoding, bool is_plain_text);

  // What has been read and not yet taken.
  std::string_view text() const { return text_; }
  // Whether that is all the rest of the file.
  bool ended() const { return ended_; }
  // Reads on until text() has at least `bytes` or the file ends.
  void fill(size_t bytes);
  std::string take(size_t bytes);
  // Turns CRLF and CR into LF, in text() and in all that follows.
  void normalise_line_ends();
  // Throws EncodingError for bytes that cannot be decoded, in text() and in all that follows. Without this,
  // they are left for whoever checks a record. `how_to_name` is that of Encoding::explain.
  void refuse_undecoded(std::string_view how_to_name);

  const Encoding& encoding() const { return decoder_.encoding(); }
  int64_t disk_bytes_read() const { return bytes_.disk_bytes_read(); }
  std::vector<std::string> remarks() const;

 private:
  void read_raw(size_t bytes);
  void replace_returns(size_t from);
  void check_decoded(size_t from);

  ByteStream bytes_;
  TextDecoder decoder_;
  std::string text_;
  bool ended_ = false;
  bool normalising_ = false;
  bool after_return_ = false;  // the last block ended with CR
  int64_t returns_ = 0;
  std::optional<std::string> how_to_name_;  // set while undecoded bytes are refused
  int64_t checked_lines_ = 0;
};

// How often `byte` occurs; several times faster than std::count.
int64_t count_byte(std::string_view text, char byte);

}  // namespace keel
