#include "model/hub/online/partial_blob.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "base/hash.h"
#include "base/system.h"

namespace keel {
namespace {

constexpr const char* kIncomplete = ".incomplete";

bool has_ended(const char* digits) {
  const auto pid = static_cast<pid_t>(std::strtol(digits, nullptr, 10));
  return pid == getpid() || (pid > 0 && kill(pid, 0) != 0 && errno == ESRCH);
}

}  // namespace

PartialBlob::PartialBlob(Path blob)
    : blob_(std::move(blob)),
      host_prefix_(fmt::format("{}.keel-{:016x}-", blob_.filename().native(), hash64(host_name()))),
      path_(blob_.parent_path() / fmt::format("{}{}{}", host_prefix_, getpid(), kIncomplete)) {}

std::vector<PartialBlob::Found> PartialBlob::find_all() const {
  const std::string etag = blob_.filename();
  std::vector<Found> found;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(blob_.parent_path(), error)) {
    const std::string name = entry.path().filename();
    // Older versions of huggingface_hub and of Keel all write to the second.
    if (!name.starts_with(etag + ".keel-") && name != etag + kIncomplete) continue;
    const auto bytes = static_cast<int64_t>(entry.file_size(error));
    if (!error)
      found.push_back(
          {entry.path(), bytes, name.starts_with(host_prefix_) && has_ended(&name[host_prefix_.size()])});
  }
  return found;
}

PartialBlob::Found PartialBlob::longest(int64_t most_bytes) const {
  Found best;
  for (const Found& one : find_all()) {
    if (one.bytes <= most_bytes &&
        std::pair(one.bytes, one.is_abandoned) > std::pair(best.bytes, best.is_abandoned))
      best = one;
  }
  return best;
}

int64_t PartialBlob::reusable_bytes(int64_t most_bytes) const {
  const Found best = longest(most_bytes);
  return best.is_abandoned ? best.bytes : 0;
}

int64_t PartialBlob::resume(int64_t most_bytes) const {
  const Found best = longest(most_bytes);
  std::error_code error;
  if (best.path != path_) fs::remove(path_);
  if (best.is_abandoned) {
    fs::rename(best.path, path_, error);
  } else if (best.bytes > 0) {
    fs::copy_file(best.path, path_, error);
  }
  // Another process may have taken the part meanwhile. Whatever came of it is a start of the blob.
  const auto bytes = static_cast<int64_t>(fs::file_size(path_, error));
  return error ? 0 : bytes;
}

void PartialBlob::remove_all() const {
  std::error_code ignored;
  for (const Found& one : find_all()) fs::remove(one.path, ignored);
}

}  // namespace keel
