// One model's part of the cache that Keel shares with the huggingface_hub library:
//
//   models--OWNER--NAME/blobs/ETAG                a file's content; ETAG.*.incomplete while it arrives
//                       snapshots/COMMIT/FILE     a link to a blob
//                       refs/BRANCH               a commit
//                       .no_exist/COMMIT/FILE     empty: the commit has no such file
//                       trees/COMMIT.json         the library's list of the commit's files; only read here
//   .locks/models--OWNER--NAME/ETAG.lock
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/file.h"

namespace keel {

// What the cache knows of one file of one commit.
enum class Presence : uint8_t {
  kUnknown,
  kCached,
  kAbsent,     // the hub said that the commit has no such file
  kNotServed,  // a mirror answered a bare 404, which may only mean that the mirror lacks it
};

// Names passed in must have been checked as names.h says.
class ModelCache {
 public:
  ModelCache(Path cache, std::string hub_name);

  const std::string& hub_name() const { return hub_name_; }
  const Path& root() const { return root_; }
  const Path& folder() const { return folder_; }
  Path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  Path blob(const std::string& etag) const { return folder_ / "blobs" / etag; }

  // The commit that `revision` is, or last stood for.
  std::optional<std::string> commit_of(const std::string& revision) const;
  Presence presence(const std::string& commit, const std::string& file) const;

  // A read-only cache that holds a model still serves it, so these two never throw for want of access.
  void record_commit(const std::string& revision, const std::string& commit) const;
  void record_absence(const std::string& commit, const std::string& file, Presence absence) const;

  // Creates the folders that a download into `commit` needs; refuses a cache that cannot be written.
  void make_room(const std::string& commit) const;
  // Waits until no other process is writing the blob, and keeps others out while the result lives, as far as
  // the file system can. That only saves downloading twice.
  Descriptor lock_blob(const std::string& etag) const;
  void link(const std::string& commit, const std::string& file, const std::string& etag) const;

 private:
  Path locks() const { return root_ / ".locks" / folder_.filename(); }
  Path absence_marker(const std::string& commit, const std::string& file, Presence absence) const;

  Path root_;
  std::string hub_name_;
  Path folder_;
};

}  // namespace keel
