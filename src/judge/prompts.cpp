#include "judge/prompts.h"

#include <algorithm>

#include "base/console.h"
#include "base/encoding.h"
#include "base/error.h"
#include "text/corpus/corpus_reader.h"
#include "text/dialogue/dialogue.h"

namespace keel {
namespace {

const std::vector<std::string> kUsualFields = {"prompt", "question"};
constexpr std::string_view kCure =
    R"(Name the prompt's with --field, or pass a --pattern such as "{title}\n\n")";

std::string content_of(const Json& message) {
  const Json content = message.value("content", Json(""));
  if (content.is_null()) return {};
  return content.is_string() ? content.get<std::string>() : json_line(content);
}

Json dialogue_in(const Record& record, const std::string& field, bool with_answer) try {
  Json dialogue = read_dialogue(record.fields, {field});
  return with_answer ? dialogue : without_answer(std::move(dialogue));
} catch (const BadRecord& error) {
  refuse("{}: {}", record.place, error.what());
}

Prompt dialogue_prompt(const Record& record, const std::string& field) {
  const Json dialogue = dialogue_in(record, field, /*with_answer=*/false);
  const Json& messages = dialogue.at("messages");
  if (messages.size() == 1) return {record, content_of(messages[0]), dialogue};
  std::string text;
  for (const Json& message : messages)
    text += fmt::format("{}: {}\n\n", message.value("role", ""), content_of(message));
  return {record, text + "assistant:", dialogue};
}

std::string system_of(const Record& record) { return record.label({"system", "system_prompt"}); }

Prompt field_prompt(const Record& record, const std::string& field) {
  if (const Json* value = record.find(field);
      value != nullptr && value->is_array() && !value->empty() && value->front().is_object()) {
    return dialogue_prompt(record, field);
  }
  return {record, record.required_text(field, kCure), Json(), system_of(record)};
}

std::optional<Prompt> usual_prompt(const Record& record) {
  if (const auto field = record.first_of(kUsualFields)) return field_prompt(record, *field);
  if (is_dialogue(record.fields)) return dialogue_prompt(record, "text");
  return std::nullopt;
}

}  // namespace

void check_typed(std::string_view flag, std::string_view text) {
  if (find_invalid_utf8(text) < text.size())
    refuse("{} is not UTF-8; set the terminal's encoding to that", flag);
}

PromptFinder::PromptFinder(const PromptChoice& choice) : reading_(choice.reading) {
  if (choice.field && choice.pattern)
    refuse("--field and --pattern both choose the prompt; pass one of them");
  if (choice.field == "") refuse("--field is empty; give a field's name");
  if (choice.field) parts_ = {{"", *choice.field}, {}};
  if (!choice.pattern) return;
  check_typed("--pattern", *choice.pattern);
  constexpr std::array<std::string_view, 5> kEscapes = {"{{", "}}", "\\n", "\\t", "\\\\"};
  constexpr std::string_view kMeanings = "{}\n\t\\";
  parts_.emplace_back();
  for (std::string_view rest = *choice.pattern; !rest.empty();) {
    const size_t escape = std::ranges::find(kEscapes, rest.substr(0, 2)) - kEscapes.begin();
    size_t length = 1;
    if (escape < kEscapes.size()) {
      parts_.back().text += kMeanings[escape];
      length = 2;
    } else if (rest[0] != '{' && rest[0] != '}') {
      parts_.back().text += rest[0];
    } else {
      const size_t end = rest.find_first_of("{}", 1);
      if (rest[0] == '}' || end == std::string_view::npos || end == 1 || rest[end] == '{')
        refuse("--pattern has a stray brace at {}; write a field as {{name}}, and double other braces",
               quote(rest));
      parts_.back().field = rest.substr(1, end - 1);
      parts_.emplace_back();
      length = end + 1;
    }
    rest.remove_prefix(length);
  }
  if (parts_.size() == 1)
    refuse("--pattern {} names no field; write one as {{name}}", quote(*choice.pattern));
}

std::vector<Record> PromptFinder::records(const Path& file, std::vector<std::string> columns) const {
  for (const Part& part : parts_) {
    if (!part.field.empty()) columns.push_back(part.field);
  }
  columns.insert(columns.end(), kUsualFields.begin(), kUsualFields.end());
  columns.insert(columns.end(), {"text", "id"});
  return read_records(file, columns, reading_);
}

Prompt PromptFinder::chosen(const Record& record) const {
  if (parts_.size() == 2 && parts_[0].text.empty() && parts_[1].text.empty())
    return field_prompt(record, parts_[0].field);
  std::string text;
  for (const Part& part : parts_) {
    text += part.text;
    if (part.field.empty()) continue;
    // One of several fields may be empty, as Alpaca's "input" mostly is.
    const bool may_be_empty = parts_.size() > 2 && record.find(part.field) != nullptr;
    text += may_be_empty ? record.text(part.field).value_or("")
                         : record.required_text(part.field, "Correct --pattern");
  }
  return {record, text, Json(), system_of(record)};
}

std::vector<Prompt> PromptFinder::read(const Path& file) const {
  std::vector<Prompt> prompts;
  for (const Record& record : records(file)) {
    std::optional<Prompt> prompt = parts_.empty() ? usual_prompt(record) : chosen(record);
    if (!prompt) {
      // A record that lacks the field of the others is at fault, and its text is no stand-in.
      const bool is_text =
          record.find("text") != nullptr && (prompts.empty() || !usual_prompt(prompts[0].record));
      prompt = field_prompt(record, is_text ? "text" : "prompt");
      if (prompts.empty()) note(R"({}: took "text" as the prompt; --field chooses another)", file);
    }
    prompts.push_back(*std::move(prompt));
  }
  return prompts;
}

std::optional<Prompt> PromptFinder::find(const Record& record) const {
  if (!parts_.empty() && record.find(parts_[0].field) != nullptr) return chosen(record);
  std::optional<Prompt> usual = usual_prompt(record);
  const std::optional<std::string> asked = record.text("generated.prompt");
  if (!asked || (usual && usual->text == *asked)) return usual;
  return Prompt{record, *asked, Json(), system_of(record)};
}

std::optional<std::string> last_answer(const Record& record) {
  const Json messages = dialogue_in(record, "text", /*with_answer=*/true).at("messages");
  if (messages.empty() || messages.back().value("role", "") != "assistant") return std::nullopt;
  return content_of(messages.back());
}

}  // namespace keel
