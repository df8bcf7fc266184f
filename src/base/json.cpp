#include "base/json.h"

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "base/encoding.h"
#include "base/error.h"
#include "base/file.h"

namespace keel {
namespace {

// The library's message without its error number and position.
std::string reason_of(const Json::exception& error) {
  const std::string_view message = error.what();
  const size_t dash = message.find(" - ");
  return std::string(message.substr(dash == std::string_view::npos ? message.find(' ') + 1 : dash + 3, 200));
}

// What editors, Python and failed downloads leave, given the text on either side of the fault. Else empty.
std::string_view usual_cause(std::string_view before, std::string_view rest) {
  before = before.substr(0, before.find_last_not_of(" \t\r\n") + 1);
  if (before.empty() && rest.find_first_not_of(" \t\r\n") == std::string_view::npos) return "it is empty";
  if (rest.starts_with("version https://git-lfs")) return "a Git LFS pointer, which `git lfs pull` replaces";
  if (rest.starts_with("```")) return "a Markdown code fence";
  if (rest.starts_with("# ") || rest.starts_with("//") || rest.starts_with("/*")) return "a comment";
  if (before.ends_with(',') && (rest.starts_with('}') || rest.starts_with(']')))
    return "a comma follows the last item";
  if (rest.starts_with("NaN") || rest.starts_with("Infinity"))
    return "NaN or Infinity, which only Python reads; write null or a number";
  return {};
}

// Builds a document from the parser's events. The library's own builder compares each key with all those
// before it, which for the index of a large model takes billions of comparisons.
class Builder {
 public:
  Builder(std::string_view text, std::string_view place) : text_(text), place_(place) {}

  Json build() {
    Json::sax_parse(text_, this);
    return std::move(open_.front().values.front());
  }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(value); }
  bool binary(Json::binary_t& value) { return add(value); }
  bool start_array(size_t /*count*/) { return start(); }
  bool start_object(size_t /*count*/) { return start(); }
  bool end_array() { return add(end().values); }

  bool key(std::string& name) {
    open_.back().keys.push_back(name);
    return true;
  }

  // A repeated key keeps its first place and takes its last value.
  bool end_object() {
    Container members = end();
    Json::object_t object;
    object.reserve(members.keys.size());
    std::unordered_map<std::string_view, Json*> slots;
    for (size_t i = 0; i < members.keys.size(); ++i) {
      Json*& slot = slots[members.keys[i]];
      if (slot == nullptr) slot = &object.emplace_back(members.keys[i], nullptr).second;
      *slot = std::move(members.values[i]);
    }
    return add(std::move(object));
  }

  bool parse_error(size_t bytes_read, const std::string& /*token*/, const Json::exception& error) const {
    const std::string_view before = text_.substr(0, bytes_read == 0 ? 0 : bytes_read - 1);
    const std::string_view cause = usual_cause(before, text_.substr(before.size()));
    refuse("{}:{}: not valid JSON ({}); repair the file or fetch it again", place_,
           1 + std::ranges::count(before, '\n'), cause.empty() ? reason_of(error) : std::string(cause));
  }

 private:
  struct Container {
    std::vector<std::string> keys;  // empty for an array
    Json::array_t values;
  };

  bool add(Json value) {
    open_.back().values.push_back(std::move(value));
    return true;
  }

  // Copying and printing a document recurse, so its depth is bounded.
  bool start() {
    if (std::ssize(open_) > kMaxJsonDepth) {
      refuse("{}: nested more than {} levels deep; check that it is the right file", place_, kMaxJsonDepth);
    }
    open_.emplace_back();
    return true;
  }

  Container end() {
    Container container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  std::string_view text_;
  std::string_view place_;
  std::vector<Container> open_ = std::vector<Container>(1);  // the first receives the document
};

}  // namespace

Json parse_json(std::string_view text, std::string_view place) { return Builder(text, place).build(); }

void check_json(std::string_view text, std::string_view place) { parse_json(text, place); }

Json read_json_object(const Path& path, int64_t limit_bytes) {
  Json value = parse_json(read_text_file(path, limit_bytes), path.native());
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
  if (version == document.end() || !version->is_number_integer() || *version < 0) {
    refuse("{}: has no format version; it was not written by Keel, or is damaged", path);
  }
  if (*version > newest) {
    refuse("{}: has format version {}, and this Keel reads up to {}; upgrade Keel", path, version->dump(),
           newest);
  }
}

}  // namespace keel
