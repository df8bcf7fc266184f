// Files of fixed-size values, written and read in order with little memory.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "base/hash.h"
#include "base/signals.h"

namespace keel {

static_assert(std::endian::native == std::endian::little, "stored numbers are little-endian");

template <class T>
std::string_view bytes_of(std::span<T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

// Written under a name of its own; whoever takes a killed writer's lock over removes that. It holds no
// descriptor between writes, so thousands can be open. A full disk is refused with the way out.
class BufferedFile {
 public:
  explicit BufferedFile(Path path);
  BufferedFile(const BufferedFile&) = delete;
  BufferedFile& operator=(const BufferedFile&) = delete;
  // Removes the file unless it was committed.
  ~BufferedFile();

  void write(std::string_view bytes);
  template <class T>
  void put(const T& value) {
    write(bytes_of(std::span(&value, 1)));
  }
  // Makes what was written readable, and returns where.
  const Path& flush();
  // Syncs the file and gives it its name.
  void commit();

  // Of what has been flushed.
  int64_t size() const { return size_; }
  std::string hash() const { return hasher_.finish(); }

 private:
  void append(std::string_view bytes, bool sync);

  Path path_;
  Path partial_;
  std::string buffer_;
  ContentHasher hasher_;
  int64_t size_ = 0;
};

// Creates a folder and its parents, or refuses with the cause.
void create_folder(const Path& folder);

// Passes each T of a file in order. Throws Stopped on request.
template <class T, class Take>
void for_each_stored(const Path& path, Take&& take) {
  constexpr int64_t kBlockValues = 4096;
  constexpr auto kSize = static_cast<int64_t>(sizeof(T));
  const InputFile file(path);
  const int64_t count = file.size() / kSize;
  std::vector<T> block;
  for (int64_t first = 0; first < count; first += kBlockValues) {
    if (first > 0) throw_if_stop_requested();
    block.resize(std::min(kBlockValues, count - first));
    file.read(first * kSize, block.data(), std::ssize(block) * kSize);
    for (const T& value : block) take(value);
  }
}

}  // namespace keel
