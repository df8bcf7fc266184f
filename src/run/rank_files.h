// What a rank tells the supervisor of the files that it has written for a checkpoint.
#pragma once

#include <string>
#include <vector>

#include "model/weights/box.h"

namespace keel {

// A piece of a checkpoint.
struct PartBox {
  std::string part;
  Box box;

  bool operator==(const PartBox&) const = default;
};

struct StateFile {
  std::string state;
  std::string checksum;  // of the whole file
};

// Files that hold the same pieces, each of another state.
struct FileSet {
  std::vector<PartBox> pieces;
  std::vector<StateFile> files;
};

using RankFiles = std::vector<FileSet>;

}  // namespace keel
