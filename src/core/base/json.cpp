#include "core/base/json.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/file.h"

namespace keel {
namespace {

// Copying and printing a document recurse, so depth is bounded before one is built.
void check_depth(std::string_view text, std::string_view place) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if ((c == '[' || c == '{') && ++depth > kMaxJsonDepth) {
      refuse("{}: nested more than {} levels deep; check that it is the right file", place, kMaxJsonDepth);
    }
  }
}

// The library's message without its error number and position.
std::string reason_of(const Json::exception& error) {
  const std::string_view message = error.what();
  const size_t dash = message.find(" - ");
  return std::string(message.substr(dash == std::string_view::npos ? message.find(' ') + 1 : dash + 3, 200));
}

Json parse_filtered(std::string_view text, std::string_view place, const Json::parser_callback_t& keep) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    refuse("{}: saved as UTF-16; save it as UTF-8", place);
  }
  check_depth(text, place);
  try {
    return Json::parse(text, keep);
  } catch (const Json::parse_error& error) {
    const std::string_view before = text.substr(0, error.byte == 0 ? 0 : error.byte - 1);
    refuse("{}:{}: not valid JSON ({}); repair the file or fetch it again", place,
           1 + std::ranges::count(before, '\n'), reason_of(error));
  } catch (const Json::exception& error) {
    refuse("{}: not valid JSON ({}); repair the file or fetch it again", place, reason_of(error));
  }
}

}  // namespace

Json parse_json(std::string_view text, std::string_view place) {
  return parse_filtered(text, place, nullptr);
}

void check_json(std::string_view text, std::string_view place) {
  parse_filtered(text, place,
                 [](int /*depth*/, Json::parse_event_t /*event*/, Json& /*value*/) { return false; });
}

Json read_json_object(const Path& path) {
  Json value = parse_json(read_file(path, int64_t{64} << 20), path.native());
  if (!value.is_object()) {
    refuse("{}: holds a JSON {}, not an object; check that it is the right file", path, value.type_name());
  }
  return value;
}

void write_json_atomic(const Path& path, const Json& value) {
  write_file_atomic(path, value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

std::string json_line(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void print_json(const Json& value) { fmt::print("{}\n", json_line(value)); }

void check_format_version(const Json& document, int newest, const Path& path) {
  const auto version = document.find("version");
  if (version == document.end() || !version->is_number_integer()) {
    refuse("{}: has no format version; it was not written by Keel, or is damaged", path);
  }
  if (*version > newest) {
    refuse("{}: has format version {}, and this Keel reads up to {}; upgrade Keel", path, version->dump(),
           newest);
  }
}

}  // namespace keel
