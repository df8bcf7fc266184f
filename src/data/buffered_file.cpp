#include "data/buffered_file.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/error.h"
#include "base/units.h"

namespace keel {
namespace {

constexpr size_t kBufferBytes = 1 << 15;
constexpr std::string_view kOtherPlace = "choose another place with --out, data.cache or KEEL_CACHE";

[[noreturn]] void throw_write_error(const Path& path) {
  const int code = errno;
  const Path folder = path.parent_path();
  if (code == EFBIG) {
    refuse("{}",
           with_size_limit(fmt::format("{}: one file is allowed too little disk space for the tokens ({})",
                                       path, std::strerror(code))));
  }
  if (code == ENOSPC || code == EDQUOT) {
    refuse("{}: too little disk space for the tokens ({}; {} free); make room, or {}", folder,
           std::strerror(code), format_bytes(free_disk_bytes(folder)), kOtherPlace);
  }
  if (code == EACCES || code == EROFS) refuse("{}: {}; {}", folder, std::strerror(code), kOtherPlace);
  fail_system("cannot write {}", path);
}

}  // namespace

BufferedFile::BufferedFile(Path path) : path_(std::move(path)), partial_(partial_path(path_)) {
  // An earlier process with this id may have left one.
  unlink(partial_.c_str());
}

BufferedFile::~BufferedFile() { unlink(partial_.c_str()); }

void BufferedFile::write(std::string_view bytes) {
  if (buffer_.size() + bytes.size() > kBufferBytes && !buffer_.empty()) flush();
  if (bytes.size() > kBufferBytes) return append(bytes, false);
  buffer_ += bytes;
}

const Path& BufferedFile::flush() {
  append(buffer_, false);
  buffer_.clear();
  return partial_;
}

void BufferedFile::commit() {
  append(buffer_, true);
  buffer_.clear();
  if (rename(partial_.c_str(), path_.c_str()) != 0) throw_write_error(path_);
}

void BufferedFile::append(std::string_view bytes, bool sync) {
  // Only the first write may create the file, so one that is deleted meanwhile does not lose its start.
  const int create = size_ == 0 ? O_CREAT : 0;
  const Descriptor file(open(partial_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | create, 0666));
  if (!file) throw_write_error(path_);
  hasher_.add(bytes);
  size_ += std::ssize(bytes);
  while (!bytes.empty()) {
    const ssize_t count = ::write(file.get(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw_write_error(path_);
    bytes.remove_prefix(count);
  }
  if (sync && fdatasync(file.get()) != 0) throw_write_error(path_);
}

void create_folder(const Path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) refuse("{}: cannot create this folder ({}); {}", folder, error.message(), kOtherPlace);
  if (access(folder.c_str(), W_OK) != 0) throw_write_error(folder / "");
}

}  // namespace keel
