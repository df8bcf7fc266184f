#include "monitor/json_records.h"

#include <simdjson.h>

#include "base/error.h"
#include "base/units.h"
#include "text/corpus/json_cutter.h"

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

}  // namespace

int64_t for_each_json_record(const Ask& ask, const Query& query, std::string_view array,
                             const std::function<void(const JsonRecord&)>& each) {
  int64_t broken = 0;
  simdjson::dom::parser parser;
  JsonListReader reader(array, /*may_be_bare=*/false, [&](const std::string& text, int64_t /*line*/) {
    if (simdjson::dom::object object; parser.parse(text).get(object) == simdjson::SUCCESS) {
      each(ParsedRecord(object));
    } else {
      ++broken;
    }
  });
  std::string start;
  const bool has_any = ask(query, [&](std::string_view piece) {
    if (start.empty()) start = lower_case(piece.substr(0, 100));
    reader.add(piece);
    if (reader.held_bytes() > kMostRecordBytes)
      fail("a JSON record has over {}", format_bytes(kMostRecordBytes));
  });
  const auto is_said = [&](std::string_view phrase) { return start.starts_with(phrase); };
  if (has_any && !reader.has_whole_list() && std::ranges::none_of(query.means_empty, is_said))
    fail(R"({} printed no whole JSON list of "{}")", query.words.front(), array);
  return broken;
}

}  // namespace keel::observe
