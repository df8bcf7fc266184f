// Reading files, and writing them so that a crash leaves the old content or the new, never a part.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "core/base/path.h"

namespace keel {

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

// A file open for reading at any offset. Refuses one that is missing or unreadable.
class InputFile {
 public:
  explicit InputFile(Path path);

  const Path& path() const { return path_; }
  int64_t size() const { return size_; }
  int descriptor() const { return descriptor_.get(); }
  // Reads exactly `bytes` bytes. Safe from several threads.
  void read(int64_t offset, void* out, int64_t bytes) const;

 private:
  Path path_;
  Descriptor descriptor_;
  int64_t size_ = 0;
};

// A whole file mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(const Path& path);
  MappedFile(MappedFile&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  MappedFile& operator=(MappedFile&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

// Written under a temporary name beside `path`, which it takes at commit(). Dropped earlier, it leaves
// nothing. Writes are not buffered.
class AtomicFile {
 public:
  explicit AtomicFile(Path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  void commit();

 private:
  Path path_;
  Path temporary_;
  Descriptor descriptor_;
};

// An exclusive lock on a file, which the system releases when its last holder ends.
class FileLock {
 public:
  // Empty if another process holds it.
  static std::optional<FileLock> try_acquire(const Path& path);
  // Waits for it. Throws Stopped if a stop is requested meanwhile.
  static FileLock acquire(const Path& path);
  // Whether some process holds it. Needs no write access.
  static bool is_held(const Path& path);

  int descriptor() const { return descriptor_.get(); }

 private:
  explicit FileLock(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}
  Descriptor descriptor_;
};

// Refuses a file that is missing or larger than `limit_bytes`.
std::string read_file(const Path& path, int64_t limit_bytes = int64_t{1} << 30);
void write_file_atomic(const Path& path, std::string_view content);
// Writes all of `bytes` to a descriptor; `name` is for the error.
void write_all(int descriptor, std::string_view bytes, const Path& name);
// Makes a file's content, or a folder's entries, survive a power cut.
void sync_path(const Path& path);
// Space left for this user on the file system that holds `path`, or would hold it.
int64_t free_disk_bytes(const Path& path);

}  // namespace keel
