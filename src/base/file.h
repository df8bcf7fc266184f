// Reading files, and writing them so that a crash leaves the old content or the new, never a part.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/path.h"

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

// Permissions before the umask. What may hold a secret is its owner's from the moment that it exists.
inline constexpr int kAnyone = 0666;
inline constexpr int kOwnerOnly = 0600;

// A name beside `path` that no other writer has, on any host.
Path partial_path(const Path& path);
// Removes the files under such names that a dead process left in `folder`.
void remove_partial_files(const Path& folder, const std::string& host, int pid);

// Written under a temporary name beside `path`, which it takes at commit(). Dropped earlier, it leaves
// nothing. Writes are not buffered.
class AtomicFile {
 public:
  explicit AtomicFile(Path path, int mode = kAnyone);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  // Safe from several threads. Large writes start for the disk at once, so that commit() has little to wait
  // for.
  void write_at(int64_t offset, std::string_view bytes) const;
  void commit();

 private:
  Path path_;
  Path temporary_;
  Descriptor descriptor_;
};

// An exclusive lock among the hosts that share a folder, whether its file system has locks, has them only
// within a host, or keeps those of a dead host. A killed holder's lock is free at once on its own host, and
// after a minute on the others. A holder that finds its lock taken, as after a long suspension, ends at once.
class FileLock {
 public:
  // Empty if it is held, or may be.
  static std::optional<FileLock> try_acquire(const Path& path);
  // Empty if it is held. A holder on another host is watched until it shows life or its time is up.
  static std::optional<FileLock> acquire_unless_in_use(const Path& path);
  // Waits for it. Throws Stopped if a stop is requested meanwhile.
  static FileLock acquire(const Path& path);
  // The token of whoever may hold it; empty if nobody does. Needs no write access.
  static std::string holder(const Path& path);
  static bool is_held(const Path& path) { return !holder(path).empty(); }

  FileLock(FileLock&& other) noexcept;
  FileLock& operator=(FileLock&& other) noexcept;
  ~FileLock();

  // Differs from every other holder's, and starts with its host.
  const std::string& token() const;

 private:
  class Holding;
  explicit FileLock(std::unique_ptr<Holding> holding);

  std::unique_ptr<Holding> holding_;
};

// Refuses a file that is missing or larger than `limit_bytes`.
std::string read_file(const Path& path, int64_t limit_bytes = int64_t{1} << 30);
void write_file_atomic(const Path& path, std::string_view content, int mode = kAnyone);
// Writes all of `bytes` to a descriptor; `name` is for the error.
void write_all(int descriptor, std::string_view bytes, const Path& name);
// Adds the limit on the size of files to an error's message, if that is its cause.
std::string with_size_limit(std::string message);
// Makes a file's content, or a folder's entries, survive a power cut.
void sync_path(const Path& path);
// Space left for this user on the file system that holds `path`, or would hold it.
int64_t free_disk_bytes(const Path& path);

}  // namespace keel
