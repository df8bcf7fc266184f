#include "cluster/observe/json_records.h"

#include <simdjson.h>

#include "core/base/error.h"
#include "core/base/units.h"

namespace keel::observe {
namespace {

class ParsedRecord : public JsonRecord {
 public:
  explicit ParsedRecord(simdjson::dom::object object) : object_(object) {}

  std::string text(std::string_view key) const override {
    if (std::string_view value; object_[key].get(value) == simdjson::SUCCESS) return std::string(value);
    if (int64_t value = 0; object_[key].get(value) == simdjson::SUCCESS) return std::to_string(value);
    return {};
  }

  Words texts(std::string_view key) const override {
    Words values;
    simdjson::dom::array array;
    if (object_[key].get(array) != simdjson::SUCCESS) return values;
    for (const simdjson::dom::element element : array) {
      std::string_view value;
      values.push_back(element.get(value) == simdjson::SUCCESS ? value : std::string_view());
    }
    return values;
  }

 private:
  simdjson::dom::object object_;
};

// Follows only strings and nesting, to find where each object of the array ends.
class Cutter {
 public:
  Cutter(std::string_view array, std::function<void(std::string&)> each)
      : array_(array), each_(std::move(each)) {}

  bool is_complete() const { return is_complete_; }

  void add(std::string_view piece) {
    for (const char c : piece) is_in_string_ ? add_to_string(c) : add_outside_string(c);
    if (held_.size() > kMostRecordBytes) fail("a JSON record has over {}", format_bytes(kMostRecordBytes));
  }

 private:
  bool is_in_record() const { return is_in_array_ && depth_ > 2; }

  void add_to_string(char c) {
    is_in_string_ = is_escaped_ || c != '"';
    is_escaped_ = !is_escaped_ && c == '\\';
    // A control character that the scheduler left unescaped would cost the job its record.
    if (is_in_record() || depth_ == 1) held_ += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
  }

  void add_outside_string(char c) {
    // A site's wrapper may print a notice first.
    if (static_cast<unsigned char>(c) <= ' ' || (depth_ == 0 && c != '{')) return;
    if (c == '"') is_in_string_ = true;
    if (c == '"' && depth_ == 1) held_.clear();
    if (c == '[' && depth_ == 1) is_in_array_ = held_ == array_ + '"';
    if ((c == '{' || c == '[') && ++depth_ == 3) held_.clear();
    if (is_in_record()) held_ += c;
    if (c != '}' && c != ']') return;
    --depth_;
    if (is_in_array_ && depth_ == 2) each_(held_);
    if (is_in_array_ && depth_ == 1) {
      is_in_array_ = false;
      is_complete_ = true;
    }
  }

  std::string array_;
  std::function<void(std::string&)> each_;
  std::string held_;  // the record so far, or between records the last key
  int64_t depth_ = 0;
  bool is_in_string_ = false;
  bool is_escaped_ = false;
  bool is_in_array_ = false;
  bool is_complete_ = false;
};

}  // namespace

int64_t for_each_json_record(const Ask& ask, const Query& query, std::string_view array,
                             const std::function<void(const JsonRecord&)>& each) {
  int64_t broken = 0;
  simdjson::dom::parser parser;
  Cutter cutter(array, [&](std::string& text) {
    if (!simdjson::validate_utf8(text)) text = valid_utf8(text);
    if (simdjson::dom::object object; parser.parse(text).get(object) == simdjson::SUCCESS) {
      each(ParsedRecord(object));
    } else {
      ++broken;
    }
  });
  std::string start;
  const bool has_any = ask(query, [&](std::string_view piece) {
    if (start.empty()) start = lower_case(piece.substr(0, 100));
    cutter.add(piece);
  });
  const auto is_said = [&](std::string_view phrase) { return start.starts_with(phrase); };
  if (has_any && !cutter.is_complete() && std::ranges::none_of(query.means_empty, is_said))
    fail(R"({} printed no whole JSON list of "{}")", query.words.front(), array);
  return broken;
}

}  // namespace keel::observe
