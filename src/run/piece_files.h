// Reads pieces from a checkpoint's files, of which there may be more than a process can have open.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>

#include "base/file.h"
#include "run/rank_files.h"

namespace keel {

// Each file's header is parsed once, however often the file must be opened. Safe from several threads.
class PieceFiles {
 public:
  // Reads the box `within` a piece into rows that lie `out_stride` numbers apart.
  void read(const Path& path, const PartBox& piece, const Box& within, float* out, int64_t out_stride);

 private:
  struct Known {
    std::mutex mutex;
    std::weak_ptr<const InputFile> file;
    // Sorted pairs of a piece's key and its offset. A whole header would take ten times the memory.
    std::vector<std::pair<uint64_t, int64_t>> offsets;
  };

  std::shared_ptr<const InputFile> open(const Path& path, Known& known);

  std::mutex mutex_;
  std::map<std::string, Known> known_;
  std::deque<std::shared_ptr<const InputFile>> open_;  // the oldest first
};

}  // namespace keel
