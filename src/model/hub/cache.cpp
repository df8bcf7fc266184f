#include "model/hub/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <fstream>
#include <thread>

#include "base/console.h"
#include "base/error.h"
#include "base/json.h"
#include "base/signals.h"
#include "model/hub/names.h"

namespace keel {
namespace {

// False for a link to nothing, and for what this user may not see.
bool is_file(const Path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

// A listing that is damaged, or in a newer format, proves nothing.
bool listing_omits(const Path& listing, const std::string& file) {
  if (!is_file(listing)) return false;
  try {
    const Json document = read_json_object(listing);
    return document.at("format_version") == 1 && !document.at("files").contains(file);
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace

ModelCache::ModelCache(Path cache, std::string hub_name)
    : root_(std::move(cache)), hub_name_(std::move(hub_name)) {
  std::string name = "models--" + hub_name_;
  if (const size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  folder_ = root_ / name;
}

std::optional<std::string> ModelCache::commit_of(const std::string& revision) const {
  if (is_commit(revision)) return revision;
  std::string commit;
  std::ifstream(folder_ / "refs" / revision) >> commit;
  if (is_commit(commit)) return commit;
  return std::nullopt;
}

Presence ModelCache::presence(const std::string& commit, const std::string& file) const {
  if (is_file(snapshot(commit) / file)) return Presence::kCached;
  if (is_file(absence_marker(commit, file, Presence::kAbsent)) ||
      listing_omits(folder_ / "trees" / (commit + ".json"), file)) {
    return Presence::kAbsent;
  }
  return is_file(absence_marker(commit, file, Presence::kNotServed)) ? Presence::kNotServed
                                                                     : Presence::kUnknown;
}

void ModelCache::record_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit) return;
  const Path reference = folder_ / "refs" / revision;
  try {
    fs::create_directories(reference.parent_path());
    write_file_atomic(reference, commit);
  } catch (const std::runtime_error& error) {
    warn("{}; without the hub, {} will not be found at commit {}", error.what(), hub_name_, commit);
  }
}

void ModelCache::record_absence(const std::string& commit, const std::string& file, Presence absence) const {
  const Path marker = absence_marker(commit, file, absence);
  std::error_code ignored;
  // The library takes a model's folder with no snapshots/ for a damaged one.
  fs::create_directories(snapshot(commit), ignored);
  fs::create_directories(marker.parent_path(), ignored);
  const std::ofstream empty(marker);
}

void ModelCache::make_room(const std::string& commit) const {
  for (const Path& path : {folder_ / "blobs", snapshot(commit), locks()}) {
    std::error_code error;
    fs::create_directories(path, error);
    if (error || access(path.c_str(), W_OK) != 0) {
      refuse("cannot write to {}: {}; set HF_HUB_CACHE to a folder that you can write to", path,
             error ? error.message() : std::strerror(errno));
    }
  }
}

// The library locks with flock, which the record locks of FileLock would not exclude.
Descriptor ModelCache::lock_blob(const std::string& etag) const {
  const Path path = locks() / (etag + ".lock");
  for (bool announced = false;; announced = true) {
    Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664));
    if (!file) fail_system("cannot create {}", path);
    if (flock(file.get(), LOCK_EX | LOCK_NB) == 0) {
      // Some versions of the library remove the file as they release it.
      struct stat status{};
      if (fstat(file.get(), &status) != 0 || status.st_nlink > 0) return file;
    } else if (errno != EWOULDBLOCK) {
      // This file system has no locks.
      return file;
    }
    if (!announced) note("waiting for another process that is downloading {}", hub_name_);
    throw_if_stop_requested();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

void ModelCache::link(const std::string& commit, const std::string& file, const std::string& etag) const {
  const Path pointer = snapshot(commit) / file;
  if (is_file(pointer)) return;
  std::error_code error;
  // Another process may make the same link at any moment, and it must not vanish again.
  const Path target = Path("../../blobs") / etag;
  if (const Path old = fs::read_symlink(pointer, error); !error && old != target) fs::remove(pointer, error);
  fs::create_symlink(target, pointer, error);
  if (!is_file(pointer)) {
    fail("cannot create the link {}: {}; set HF_HUB_CACHE to a folder that can hold symbolic links", pointer,
         error.message());
  }
}

// The library would believe a mirror's 404 for ever, so that is recorded under a name it does not look for.
Path ModelCache::absence_marker(const std::string& commit, const std::string& file, Presence absence) const {
  return folder_ / ".no_exist" / commit / (absence == Presence::kAbsent ? file : file + ".not-served");
}

}  // namespace keel
