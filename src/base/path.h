// Paths, printable with fmt.
#pragma once

#include <fmt/format.h>

#include <filesystem>

namespace keel {
namespace fs = std::filesystem;
using Path = std::filesystem::path;
}  // namespace keel

// Stands in for fmt/std.h, which is slow to compile and must not be included beside this.
template <>
struct fmt::formatter<keel::Path> : fmt::formatter<std::string_view> {
  auto format(const keel::Path& path, fmt::format_context& context) const {
    return fmt::formatter<std::string_view>::format(path.native(), context);
  }
};
