#include "data/text_counts.h"

#include <array>

#include "base/error.h"
#include "base/json.h"
#include "base/units.h"

namespace keel {
namespace {

struct Field {
  const char* key;
  int64_t TextCounts::* member;
  std::string_view noun;  // empty for what was not dropped
  std::string_view fate;
  bool is_for_dialogues = false;  // and left out of the JSON of text
};

constexpr auto kFields = std::to_array<Field>({
    {"documents", &TextCounts::documents},
    {"tokens", &TextCounts::tokens},
    {"bytes", &TextCounts::bytes},
    {"skipped", &TextCounts::skipped, "bad record", "skipped"},
    {"empty", &TextCounts::empty, "empty document", "left out"},
    {"filtered", &TextCounts::filtered, "record", "left out by the filter"},
    {"duplicates", &TextCounts::duplicates, "duplicate document", "left out"},
    {"unencodable_bytes", &TextCounts::unencodable_bytes, "byte", "that the vocabulary cannot encode"},
    {"special_token_strings", &TextCounts::special_token_strings, "special-token string",
     "in the text, encoded as special tokens"},
    {"labels", &TextCounts::labels, "", "", true},
    {"truncated", &TextCounts::truncated, "dialogue", "longer than data.seq_len, and truncated", true},
    {"nothing_to_learn", &TextCounts::nothing_to_learn, "dialogue",
     "left out for having no token of the assistant's to learn", true},
    {"partly_rendered", &TextCounts::partly_rendered, "dialogue",
     "with a part that the chat template leaves out and that is not trained", true},
});

}  // namespace

TextCounts& TextCounts::operator+=(const TextCounts& other) {
  for (const Field& field : kFields) this->*field.member += other.*field.member;
  return *this;
}

Json to_json(const TextCounts& counts) {
  Json value = Json::object();
  const bool has_dialogues = counts.labels > 0 || counts.nothing_to_learn > 0;
  for (const Field& field : kFields) {
    if (has_dialogues || !field.is_for_dialogues) value[field.key] = counts.*field.member;
  }
  return value;
}

TextCounts text_counts_from_json(const Json& value) {
  TextCounts counts;
  for (const Field& field : kFields) {
    if (!field.is_for_dialogues || value.contains(field.key))
      value.at(field.key).get_to(counts.*field.member);
  }
  return counts;
}

std::vector<std::string> describe_dropped(const TextCounts& counts) {
  std::vector<std::string> phrases;
  for (const Field& field : kFields) {
    const int64_t count = counts.*field.member;
    if (count == 0 || field.noun.empty()) continue;
    phrases.push_back(fmt::format("{} {}", count_of(count, field.noun), field.fate));
  }
  return phrases;
}

void refuse_empty(const std::string& place, const TextCounts& counts) {
  std::string dropped;
  for (const std::string& phrase : describe_dropped(counts)) dropped += ", " + phrase;
  if (counts.nothing_to_learn > 0) {
    refuse("{}: has nothing to learn (no labels{}); {}", place, dropped,
           counts.truncated > 0
               ? "raise data.seq_len, so that the assistant's turns begin within it"
               : "the loss covers only the assistant's turns, so check their roles and text");
  }
  refuse("{}: the corpus is empty (no documents{}); check {}", place, dropped,
         counts.filtered > 0 ? "the filter's values" : "that these are the right files and field");
}

std::string count_of(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", format_count(count), noun, count == 1 ? "" : "s");
}

}  // namespace keel
