#include "judge/records.h"

#include <algorithm>
#include <charconv>
#include <set>
#include <tuple>

#include "base/console.h"
#include "base/error.h"
#include "base/search.h"
#include "base/strings.h"
#include "base/units.h"
#include "text/corpus/corpus_reader.h"
#include "text/corpus/file_kind.h"
#include "text/corpus/text_stream.h"

namespace keel {
namespace {

// Each takes about a kilobyte of memory, however short it is.
constexpr int64_t kMostRecords = 500'000;

const Json* member(const Json& parent, std::string_view name) {
  if (parent.is_array()) {
    size_t index = kNone;
    const char* end = name.data() + name.size();
    return std::from_chars(std::to_address(name.begin()), end, index).ptr == end && index < parent.size()
               ? &parent[index]
               : nullptr;
  }
  if (!parent.is_object()) return nullptr;
  const Json* alike = nullptr;
  for (const auto& [key, value] : parent.get_ref<const Json::object_t&>()) {
    if (key == name) return &value;
    if (alike == nullptr && lower_case(trimmed(key)) == lower_case(name)) alike = &value;
  }
  return alike;
}

// Parsing would keep only the last of two columns with one name.
void check_names(std::string_view record, const std::string& place) {
  std::set<std::string> names;
  std::ignore = Json::parse(record, [&](int depth, Json::parse_event_t event, const Json& name) {
    if (depth != 1 || event != Json::parse_event_t::key) return true;
    const auto& text = name.get_ref<const std::string&>();
    if (!text.empty() && !names.insert(text).second)
      refuse("{}: has two fields named {}; rename one", place, quote(text));
    return false;
  });
}

}  // namespace

const Json* Record::find(std::string_view name) const {
  for (const Json* parent = &fields; parent != nullptr;) {
    const size_t dot = name.find('.');
    if (const Json* whole = member(*parent, name); whole != nullptr || dot == kNone) return whole;
    parent = member(*parent, name.substr(0, dot));
    if (parent != nullptr && parent->is_null()) return parent;
    name.remove_prefix(dot + 1);
  }
  return nullptr;
}

std::optional<std::string> Record::text(std::string_view name) const {
  const Json* value = find(name);
  if (value == nullptr || value->is_null()) return std::nullopt;
  if (value->is_structured()) {
    refuse("{}: {} is a JSON {}, not text. Choose a part of it, as in NAME.0 or NAME.text", place,
           quote(name), value->type_name());
  }
  // pandas writes whole numbers as 7.0 in a column that has gaps; this gives "7".
  if (value->is_number_float()) return fmt::format("{}", value->get<double>());
  return value->is_string() ? value->get<std::string>() : value->dump();
}

std::string Record::required_text(std::string_view name, std::string_view cure) const {
  if (find(name) == nullptr) refuse("{}: no {} field; found {}. {}", place, quote(name), list_fields(), cure);
  const std::optional<std::string> value = text(name);
  if (!value || trimmed(*value).empty())
    refuse("{}: {} has no value. Fill it in, or remove the record", place, quote(name));
  return *value;
}

std::optional<std::string> Record::first_of(const std::vector<std::string>& names) const {
  const auto found =
      std::ranges::find_if(names, [&](const std::string& name) { return find(name) != nullptr; });
  return found == names.end() ? std::nullopt : std::optional(*found);
}

std::string Record::label(const std::vector<std::string>& names) const {
  const std::optional<std::string> name = first_of(names);
  if (!name || find(*name)->is_structured()) return {};
  return std::string(trimmed(text(*name).value_or("")));
}

std::string Record::list_fields() const {
  constexpr int64_t kMostNames = 12;
  std::string list;
  for (int64_t count = 0; const auto& [key, value] : fields.get_ref<const Json::object_t&>()) {
    if (++count > kMostNames) return list + " and more";
    list += (list.empty() ? "" : ", ") + quote(key);
  }
  return list.empty() ? "none" : list;
}

std::string read_text(const Path& file, int64_t most_bytes, const std::optional<std::string>& encoding) {
  TextStream stream(file, encoding.value_or("auto"), /*is_plain_text=*/false);
  stream.refuse_undecoded(encoding ? kPassEncoding : "");
  stream.fill(most_bytes + 1);
  if (std::ssize(stream.text()) > most_bytes)
    refuse("{}: holds more than {}; check that it is the right file", file, format_bytes(most_bytes));
  return std::string(stream.text());
}

bool is_plain_text(const Path& file, const CorpusOptions& options) {
  return (options.format == "auto" ? format_of_name(file) : options.format) == "text";
}

std::vector<Record> read_records(const Path& file, const std::vector<std::string>& columns,
                                 CorpusOptions options) {
  const bool is_plain = is_plain_text(file, options);
  // This is how the readers pass a record on whole, as JSON.
  options.dialogues = !is_plain;
  if (is_plain) {
    options.document = "line";
    if (options.fields.empty()) options.fields = CorpusOptions().fields;
  } else {
    options.fields = columns;
  }
  std::vector<Record> records;
  int64_t bytes = 0;
  const std::unique_ptr<CorpusReader> reader = open_corpus(file, options);
  while (const std::unique_ptr<CorpusChunk> chunk = reader->next()) {
    chunk->parse([&](const Document& document) {
      bytes += std::ssize(document.text);
      if (bytes > kMostJudgingBytes)
        refuse("{}: holds more than {}; split it into smaller files", file, format_bytes(kMostJudgingBytes));
      if (std::ssize(records) == kMostRecords)
        refuse("{}: holds more than {} records; split it into smaller files", file,
               format_count(kMostRecords));
      std::string place = fmt::format("{}:{}", file, document.line);
      Json fields = is_plain ? Json(document.text) : parse_json(document.text, place);
      if (records.empty() && fields.is_object()) check_names(document.text, place);
      if (fields.is_string() || (fields.is_array() && !fields.empty() && fields[0].is_object())) {
        const std::string name = fields.is_string() ? columns.front() : "messages";
        fields = Json{{name, std::move(fields)}};
      }
      if (!fields.is_object()) {
        throw BadRecord(fmt::format(R"(is not a JSON object: `{}`. Write each record like {{"{}": "..."}})",
                                    excerpt(document.text), columns.front()));
      }
      records.push_back({std::move(fields), std::move(place), document.line});
    });
  }
  for (const std::string& remark : reader->remarks()) note("{}: {}", file, remark);
  if (records.empty()) refuse("{}: has no records; check that it is the right file", file);
  return records;
}

}  // namespace keel
