// A file's bytes in order, decompressed if it is gzip or zstd.
#pragma once

#include <cstdint>
#include <memory>

#include "base/path.h"

namespace keel {

class ByteStream {
 public:
  virtual ~ByteStream() = default;
  // Fills `out`, or less of it only at the end. Refuses compressed data that is damaged or cut short.
  virtual size_t read(char* out, size_t bytes) = 0;
  virtual int64_t disk_bytes_read() const = 0;
};

// Goes by the file's first bytes, not its name.
std::unique_ptr<ByteStream> open_bytes(const Path& file);

}  // namespace keel
