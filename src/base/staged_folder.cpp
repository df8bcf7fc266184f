#include "base/staged_folder.h"

#include <vector>

#include "base/file.h"

namespace keel {
namespace {

constexpr std::string_view kStaged = ".staged";
constexpr std::string_view kRemoved = ".removed";

Path hidden_beside(const Path& folder, std::string_view suffix) {
  return folder.parent_path() / fmt::format(".{}{}", folder.filename(), suffix);
}

Path resolved_folder(const Path& folder) {
  const Path resolved = fs::weakly_canonical(fs::absolute(folder));
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

}  // namespace

Path StagedFolder::path_for(const Path& target, const std::string& writers) {
  return hidden_beside(resolved_folder(target),
                       (writers.empty() ? "" : "." + writers) + std::string(kStaged));
}

StagedFolder::StagedFolder(const Path& target, const std::string& writers)
    : target_(resolved_folder(target)), staging_(path_for(target, writers)) {
  if (writers.empty()) fs::remove_all(staging_);
  fs::create_directories(staging_);
}

StagedFolder::~StagedFolder() {
  std::error_code ignored;
  fs::remove_all(staging_, ignored);
}

void StagedFolder::commit() {
  sync_path(staging_);
  remove_folder_atomic(target_);
  fs::rename(staging_, target_);
  sync_path(target_.parent_path());
}

void remove_folder_atomic(const Path& folder) {
  const Path removed = hidden_beside(folder, kRemoved);
  fs::remove_all(removed);
  if (!fs::exists(folder)) return;
  fs::rename(folder, removed);
  fs::remove_all(removed);
}

void remove_staged_leftovers(const Path& parent) {
  if (!fs::is_directory(parent)) return;
  const std::vector<Path> entries(fs::directory_iterator(parent), fs::directory_iterator{});
  for (const Path& entry : entries) {
    const std::string name = entry.filename();
    if (name.starts_with('.') && (name.ends_with(kStaged) || name.ends_with(kRemoved))) fs::remove_all(entry);
  }
}

}  // namespace keel
