// A folder that appears under its name only when it is whole.
#pragma once

#include "base/path.h"

namespace keel {

// Built under a hidden name beside `target`. Dropped before commit(), it leaves nothing; what a killed
// process left is removed by the next one.
class StagedFolder {
 public:
  // With `writers`, it takes over what other processes have begun to write under path_for(target, writers).
  explicit StagedFolder(const Path& target, const std::string& writers = {});
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;
  ~StagedFolder();

  static Path path_for(const Path& target, const std::string& writers);
  const Path& path() const { return staging_; }
  // Replaces whatever has the target's name.
  void commit();

 private:
  Path target_;
  Path staging_;
};

// Takes the name away first, so that a crash leaves no part of the folder under it.
void remove_folder_atomic(const Path& folder);
// Removes what killed processes left of staged or half-removed folders within `parent`.
void remove_staged_leftovers(const Path& parent);

}  // namespace keel
