#include "text/corpus/json_record.h"

#include <algorithm>
#include <charconv>

#include "base/search.h"
#include "text/corpus/json_cutter.h"
#include "text/corpus/text_stream.h"

namespace keel {
namespace {

namespace dom = simdjson::dom;
using Kind = Value::Kind;
static_assert(kPaddingBytes >= simdjson::SIMDJSON_PADDING);

// Python writes NaN, Infinity and integers of any length, which simdjson refuses. They are common among a
// record's other fields, so they become null and strings.
std::string without_python_numbers(std::string_view record) {
  constexpr size_t kSafeDigits = 18;
  std::string result;
  for (size_t at = 0; at < record.size();) {
    const size_t end = record[at] == '"' ? json_string_end(record, at)
                                         : std::max(record.find_first_of("\"{}[],: \t\n", at), at + 1);
    const std::string_view token = record.substr(at, end - at);
    const std::string_view size = token.substr(token.starts_with('-') ? 1 : 0);
    if (size == "NaN" || size == "Infinity") {
      result += "null";
    } else if (size.size() > kSafeDigits && size.find_first_not_of("0123456789") == kNone) {
      result += fmt::format("\"{}\"", token);
    } else {
      result += token;
    }
    at += token.size();
  }
  return result;
}

// The first escape of half a surrogate pair whose other half is missing, or "".
std::string_view find_lone_surrogate(std::string_view record) {
  const auto half_at = [&](size_t at) {
    unsigned code = 0;
    if (at + 6 > record.size() || record.substr(at, 2) != "\\u") return 0U;
    std::from_chars(record.data() + at + 2, record.data() + at + 6, code, 16);
    return code & 0xFC00;
  };
  for (size_t at = record.find('\\'); at != kNone; at = record.find('\\', at + 2)) {
    if (half_at(at) == 0xD800 && half_at(at + 6) == 0xDC00) {
      at += 6;
    } else if (half_at(at) == 0xD800 || half_at(at) == 0xDC00) {
      return record.substr(at, 6);
    }
  }
  return {};
}

std::string explain(simdjson::error_code error, std::string_view record, bool ends_file,
                    const CorpusOptions& options) {
  const std::string shown = excerpt(record);
  if (error == simdjson::DEPTH_ERROR) {
    return fmt::format("is nested more than {} levels deep. Flatten the record",
                       simdjson::DEFAULT_MAX_DEPTH - 1);
  }
  if (record.starts_with("```")) return "is a Markdown code fence. Remove it";
  if (record.starts_with("//")) return "is a comment, which JSON does not allow. Remove it";
  if (!record.starts_with('{') && !record.starts_with('"')) {
    return fmt::format("is not a JSON object: `{}`. If the file is plain text, {}", shown,
                       how_to_set(options, "format", "text"));
  }
  if (ends_file && (error == simdjson::UNCLOSED_STRING || !record.ends_with('}'))) {
    return fmt::format("the file ends in the middle of the record `{}`. Copy or write it again", shown);
  }
  if (const std::string_view half = find_lone_surrogate(record); !half.empty()) {
    return fmt::format("has the lone surrogate {}, half of a character that was cut in two. Remove it", half);
  }
  std::string_view reason = "a quote, comma, colon or bracket is missing or out of place";
  if (error == simdjson::UNCLOSED_STRING) reason = "a string is not closed; write a line break in it as \\n";
  if (error == simdjson::UNESCAPED_CHARS) reason = "a string holds a raw tab or control character";
  if (error == simdjson::STRING_ERROR) reason = "a backslash starts no valid escape";
  if (error == simdjson::NUMBER_ERROR) reason = "a number is malformed or too large";
  if (record.starts_with("{'")) reason = "single quotes, as Python's print writes; use json.dumps";
  if (record.starts_with("{“")) reason = "curly quotes, as word processors write";
  if (record.ends_with(",}") || record.ends_with(", }")) reason = "a comma follows the last field";
  if (record.ends_with(',')) reason = "a comma follows the record";
  return fmt::format("is not valid JSON ({}): `{}`. Repair the record", reason, shown);
}

// `written` keeps the text of a number.
Value value_of(dom::element element, std::string& written) {
  switch (element.type()) {
    case dom::element_type::STRING:
      return {Kind::kString, element.get_string().value_unsafe()};
    case dom::element_type::NULL_VALUE:
      return {Kind::kNull, {}};
    case dom::element_type::ARRAY:
      return {Kind::kUnusable, "is a list, not text. Choose one item, as in NAME.0"};
    case dom::element_type::OBJECT:
      return {Kind::kUnusable, "is an object, not text. Choose one of its fields, as in NAME.text"};
    case dom::element_type::DOUBLE:
      // pandas writes whole numbers as 2020.0 in a column that has gaps; this gives "2020".
      written = fmt::format("{}", element.get_double().value_unsafe());
      return {Kind::kScalar, written};
    default:
      written = simdjson::minify(element);
      return {Kind::kScalar, written};
  }
}

// A key that holds dots wins over a path through nested objects and lists.
Value fetch(dom::element parent, std::string_view path, std::string& written) {
  const size_t dot = path.find('.');
  const std::string_view head = path.substr(0, dot);
  dom::element whole;
  dom::element nested;
  int wholes = 0;
  int nesteds = 0;
  if (dom::object object; parent.get(object) == simdjson::SUCCESS) {
    for (const auto [key, value] : object) {
      if (key == path) {
        whole = value;
        ++wholes;
      } else if (key == head) {
        nested = value;
        ++nesteds;
      }
    }
  } else if (parent.is_null()) {
    return {Kind::kNull, {}};
  } else if (size_t index = kNone;
             !head.empty() && std::from_chars(head.data(), head.data() + head.size(), index).ptr ==
                                  head.data() + head.size()) {
    if (parent.at(index).get(dot == kNone ? whole : nested) == simdjson::SUCCESS)
      ++(dot == kNone ? wholes : nesteds);
  }
  if (wholes == 1) return value_of(whole, written);
  if (wholes > 1 || nesteds > 1) return {Kind::kUnusable, "occurs twice in the record. Remove one"};
  return nesteds == 1 ? fetch(nested, path.substr(dot + 1), written) : Value{};
}

void list_fields(dom::element parent, const std::string& prefix, std::vector<std::string>& names) {
  constexpr size_t kMostNames = 1000;
  constexpr size_t kLongestName = 200;
  for (const auto [key, value] : dom::object(parent)) {
    if (names.size() == kMostNames) return;
    const std::string name = prefix + std::string(key.substr(0, kLongestName));
    if (value.is_object() && name.size() < kLongestName) {
      list_fields(value, name + '.', names);
    } else {
      names.push_back(name);
    }
  }
}

}  // namespace

JsonRecordParser::JsonRecordParser(RecordSink& sink, bool allow_strings)
    : sink_(sink),
      allow_strings_(allow_strings),
      values_(sink.reading().fields().size()),
      written_(values_.size()) {}

void JsonRecordParser::parse(std::string_view record, int64_t line, bool ends_file) {
  dom::element root;
  std::string repaired;
  simdjson::error_code error =
      parser_.parse(record.data(), record.size(), /*realloc_if_needed=*/false).get(root);
  if (error != simdjson::SUCCESS) {
    const bool is_cut_short =
        ends_file && record.starts_with('{') && !record.ends_with('}') && record.back() != '\0';
    if (!is_cut_short && !sink_.check_text(record, line)) return;
    error = parser_.parse(repaired = without_python_numbers(record)).get(root);
  }
  if (error == simdjson::MEMALLOC) throw std::bad_alloc();
  const Reading& reading = sink_.reading();
  if (error != simdjson::SUCCESS)
    return sink_.bad(line, explain(error, record, ends_file, reading.options()));
  const bool is_dialogue = reading.options().dialogues;
  if (!is_dialogue && !root.is_object()) {
    if (!allow_strings_ || !record.starts_with('"') || values_.size() != 1) {
      return sink_.bad(line,
                       fmt::format(R"(is not a JSON object: `{}`. Write each record like {{"text": "..."}})",
                                   excerpt(record)));
    }
    values_[0] = value_of(root, written_[0]);
    return sink_.add(values_, line);
  }
  for (size_t i = 0; i < values_.size(); ++i) values_[i] = fetch(root, reading.fields()[i], written_[i]);
  const auto names = [&] {
    std::vector<std::string> found;
    if (root.is_object()) list_fields(root, "", found);
    return found;
  };
  if (is_dialogue) return sink_.add(values_, line, names, repaired.empty() ? record : repaired);
  if (values_[0].kind == Kind::kMissing && reading.options().filter.empty()) {
    for (const auto [key, value] : dom::object(root)) {
      if (value.at(0)[reading.fields()[0]].error() != simdjson::SUCCESS) continue;
      return sink_.bad(
          line, fmt::format("holds its records in the list {}. Save that list alone, as `jq .NAME` does",
                            quote(key)));
    }
  }
  sink_.add(values_, line, names);
}

Value JsonCellParser::fetch(std::string_view cell, std::string_view path) {
  root_.reset();
  dom::element root;
  simdjson::error_code error = parser_.parse(cell.data(), cell.size()).get(root);
  if (error != simdjson::SUCCESS) error = parser_.parse(without_python_numbers(cell)).get(root);
  if (error == simdjson::MEMALLOC) throw std::bad_alloc();
  if (error != simdjson::SUCCESS)
    return {Kind::kUnusable, "is not valid JSON, which is its column's type. Repair the cell"};
  root_ = root;
  return path.empty() ? value_of(root, written_) : keel::fetch(root, path, written_);
}

void JsonCellParser::list(const std::string& prefix, std::vector<std::string>& names) const {
  if (root_ && root_->is_object()) list_fields(*root_, prefix, names);
}

}  // namespace keel
