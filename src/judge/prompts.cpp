#include "judge/prompts.h"

#include "base/console.h"
#include "base/encoding.h"
#include "base/error.h"
#include "text/corpus/corpus_reader.h"
#include "text/dialogue/dialogue.h"
#include "text/dialogue/fields.h"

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

std::string system_of(const Record& record) try {
  const std::optional<std::string> field = record.first_of({"system", "system_prompt"});
  if (!field || !record.find(*field)->is_structured()) return field ? record.label({*field}) : "";
  return std::string(trimmed(text_of(*record.find(*field), quote(*field))));
} catch (const BadRecord& error) {
  refuse("{}: {}", record.place, error.what());
}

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

PromptFinder::PromptFinder(const PromptChoice& choice) : reading_(choice.reading) {
  if (choice.field && choice.pattern)
    refuse("--field and --pattern both choose the prompt; pass one of them");
  if (choice.field == "") refuse("--field is empty; give a field's name");
  if (choice.field) pattern_ = FieldPattern::of_fields({*choice.field}, "", "--field");
  if (!choice.pattern) return;
  pattern_ = FieldPattern(*choice.pattern, "--pattern");
  if (pattern_.fields().empty())
    refuse("--pattern {} names no field; write one as {{name}}", quote(*choice.pattern));
}

std::vector<Record> PromptFinder::records(const Path& file, std::vector<std::string> columns) const {
  columns.insert(columns.end(), pattern_.fields().begin(), pattern_.fields().end());
  columns.insert(columns.end(), kUsualFields.begin(), kUsualFields.end());
  columns.insert(columns.end(), {"text", "id"});
  return read_records(file, columns, reading_);
}

Prompt PromptFinder::chosen(const Record& record) const {
  if (pattern_.is_one_field()) return field_prompt(record, pattern_.fields().front());
  return {record, pattern_.fill(record), Json(), system_of(record)};
}

std::vector<Prompt> PromptFinder::read(const Path& file) const {
  std::vector<Prompt> prompts;
  for (const Record& record : records(file)) {
    std::optional<Prompt> prompt = pattern_.fields().empty() ? usual_prompt(record) : chosen(record);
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
  if (!pattern_.fields().empty() && record.find(pattern_.fields().front()) != nullptr) return chosen(record);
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
