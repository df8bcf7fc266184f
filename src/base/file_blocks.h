// Reads a file of any size in little memory.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "base/file.h"

namespace keel {

// Passes the file's bytes to `take`, in order, as views that last for the call.
template <class Take>
void for_each_block(const InputFile& file, Take&& take) {
  constexpr int64_t kBlockBytes = 1 << 17;
  std::string block;
  for (int64_t offset = 0; offset < file.size(); offset += kBlockBytes) {
    block.resize(std::min(kBlockBytes, file.size() - offset));
    file.read(offset, block.data(), std::ssize(block));
    take(std::string_view(block));
  }
}

}  // namespace keel
