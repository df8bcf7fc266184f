// A file's bytes in order, decompressed if it is gzip or zstd.
#pragma once

#include <functional>
#include <span>

#include "base/file.h"

namespace keel {

class ByteStream {
 public:
  // Shortens the input and the room by what it used. Returns whether a member ended.
  using Decompressor = std::function<bool(std::string_view& input, std::span<char>& room)>;

  // Goes by the file's first bytes, not its name.
  explicit ByteStream(const Path& file);

  // Fills `out`, or less of it only at the end. Refuses compressed data that is damaged or cut short.
  size_t read(char* out, size_t bytes);
  int64_t disk_bytes_read() const { return offset_ - std::ssize(input_); }
  const Path& path() const { return file_.path(); }

 private:
  size_t read_disk(char* out, size_t bytes);

  InputFile file_;
  int64_t offset_ = 0;
  Decompressor decompress_;  // empty for a plain file
  std::string_view compression_;
  std::string block_;
  std::string_view input_;  // what is left of the block
  bool in_member_ = false;
};

}  // namespace keel
