#include "core/run/json_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <fstream>

#include "core/base/error.h"
#include "core/base/json.h"

namespace keel {

JsonLog::JsonLog(const Path& path, const std::function<bool(const Json&)>& keep)
    : path_(path), descriptor_(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
  std::ifstream stored(path, std::ios::binary);
  if (!descriptor_ || !stored) fail_system("cannot open {}", path);
  int64_t kept_bytes = 0;
  for (std::string text; std::getline(stored, text) && !stored.eof();) {
    // A line that a power cut garbled is passed over, not taken for the end.
    const Json line = Json::parse(text, nullptr, false);
    if (line.is_object() && !keep(line)) break;
    kept_bytes += std::ssize(text) + 1;
  }
  if (stored.bad() || ftruncate(descriptor_.get(), kept_bytes) != 0) fail_system("cannot continue {}", path);
}

void JsonLog::append(const Json& line) { write_all(descriptor_.get(), json_line(line) + "\n", path_); }

void read_json_lines(const Path& path, const std::function<void(const Json&)>& visit) {
  std::ifstream stored(path, std::ios::binary);
  if (!stored && fs::exists(path)) fail_system("cannot open {}", path);
  for (std::string text; std::getline(stored, text) && !stored.eof();) {
    if (const Json line = Json::parse(text, nullptr, false); line.is_object()) visit(line);
  }
  if (stored.bad()) fail_system("cannot read {}", path);
}

Json last_json_line(const Path& path) {
  std::ifstream stored(path, std::ios::binary | std::ios::ate);
  if (!stored) return {};
  constexpr std::streamoff kTailBytes = 1 << 16;
  stored.seekg(std::max<std::streamoff>(std::streamoff(stored.tellg()) - kTailBytes, 0));
  std::string last;
  for (std::string text; std::getline(stored, text) && !stored.eof();) last = text;
  Json line = Json::parse(last, nullptr, false);
  return line.is_object() ? line : Json();
}

}  // namespace keel
