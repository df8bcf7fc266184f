#include "model/weights/new_folder.h"

#include <algorithm>
#include <vector>

#include "base/file.h"
#include "base/staged_folder.h"

namespace keel {

void write_new_folder(const Path& out, std::string_view last, const std::function<void(const Path&)>& write) {
  const bool fills = fs::is_directory(out) && fs::is_empty(out);
  StagedFolder folder(fills ? out / "model" : out);
  write(folder.path());
  if (!fills) return folder.commit();
  std::vector<Path> files(fs::directory_iterator(folder.path()), fs::directory_iterator{});
  std::ranges::partition(files, [&](const Path& file) { return file.filename() != last; });
  for (const Path& file : files) fs::rename(file, out / file.filename());
  sync_path(out);
}

}  // namespace keel
