#include "text/dialogue/chat_format.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/strings.h"
#include "text/dialogue/fields.h"
#include "text/dialogue/template_files.h"
#include "text/dialogue/turn_end.h"
#include "text/template/template.h"
#include "text/tokenizer/eos_ids.h"

namespace keel {
namespace {

void add_once(std::vector<TokenId>& ids, TokenId id) {
  if (std::ranges::count(ids, id) == 0) ids.push_back(id);
}

// Templates know a turn's reasoning by three names.
void name_reasoning(Json& message) {
  if (!message.contains("reasoning_content")) return;
  const Json reasoning = message["reasoning_content"];
  for (const char* key : {"thinking", "reasoning"}) message[key] = reasoning;
}

// Where a template looks for a turn's reasoning: beside the content, in a part of it as Ministral 3 does, or
// in a block of it as Apertus does.
enum class ReasoningIn : uint8_t { kKey, kPart, kBlock };

Json text_part(const char* type, const Json& text) { return {{"type", type}, {"text", text}}; }

void shape_contents(Json& messages, bool wants_parts, ReasoningIn reasoning_in) {
  const auto has_reasoning = [](const Json& turn) {
    return turn["role"] == "assistant" && first_filled(turn, {"reasoning_content"});
  };
  // Apertus refuses a dialogue that has both blocks and strings in its answers.
  const bool has_blocks = reasoning_in == ReasoningIn::kBlock && std::ranges::any_of(messages, has_reasoning);
  for (Json& turn : messages) {
    Json& content = turn.at("content");
    const bool as_blocks = has_blocks && turn["role"] == "assistant";
    const bool has_thought = reasoning_in != ReasoningIn::kKey && has_reasoning(turn);
    if (!as_blocks && !has_thought && !(wants_parts && content.is_string())) continue;
    Json parts = Json::array();
    if (has_thought) {
      const Json& thought = turn["reasoning_content"];
      parts.push_back(as_blocks ? text_part("thoughts", thought)
                                : Json{{"type", "thinking"}, {"thinking", thought}});
    }
    if (!has_thought || !string_in(content).empty())
      parts.push_back(text_part(as_blocks ? "response" : "text", string_in(content)));
    content = as_blocks ? Json{{"blocks", parts}} : parts;
  }
}

// The text of one exchange whose answer is 70330, or "" if the template refuses it.
std::string sample_exchange(const ChatFormat& format, const char* reasoning = nullptr) {
  const Json question = {{"role", "user"}, {"content", "70110"}};
  Json answer = {{"role", "assistant"}, {"content", "70330"}};
  if (reasoning != nullptr) answer["reasoning_content"] = reasoning;
  return format.try_render({{"messages", Json::array({question, answer})}}).value_or("");
}

// Words in quotes are in a part that was printed as it stands.
bool has_as_text(std::string_view text, const std::string& words) {
  return contains(text, words) && !contains(text, words + '\'') && !contains(text, words + '"');
}

bool writes_reasoning(const ChatFormat& format) {
  const std::string text = sample_exchange(format, "70220");
  return has_as_text(text, "70220") && has_as_text(text, "70330");
}

// Whether the template writes `marker` between a turn's reasoning and its answer, where a model must go on.
bool ends_thoughts(const ChatFormat& format, const std::string& marker) {
  const std::string text = sample_exchange(format, "70220");
  return text.find(marker, text.find("70220")) < text.rfind("70330");
}

bool needs_text_arguments(const ChatFormat& format) {
  Json dialogue =
      Json::parse(R"({"messages": [{"role": "user", "content": "?"}, {"role": "assistant", "content": "",
      "tool_calls": [{"id": "123456789", "type": "function", "function": {"name": "f", "arguments": {"a": "70110"}}}]}]})");
  Json& answer = dialogue["messages"][1];
  Json& arguments = answer["tool_calls"][0]["function"]["arguments"];
  const auto is_written = [&](std::string_view how) {
    for (const Json& content : {Json(""), Json()}) {
      answer["content"] = content;
      if (contains(format.try_render(dialogue).value_or(""), how)) return true;
    }
    return false;
  };
  // Printed as it stands, an object has Python's quotes.
  if (is_written("70110") && !is_written("{'a': '70110'}")) return false;
  const std::string text = json_line(arguments);
  arguments = text;
  return is_written(text);
}

}  // namespace

struct ChatFormat::State {
  Tokenizer tokenizer;
  std::string source;
  Template usual;
  std::optional<Template> with_tools;
  Json special_tokens;
  TurnEnd turn_end;
  std::vector<TokenId> stop_ids;
  bool wants_arguments_as_text = false;
  bool wants_parts = false;
  ReasoningIn reasoning_in = ReasoningIn::kKey;
  std::string hash;
};

std::optional<ChatFormat> ChatFormat::load(const Path& folder, const Tokenizer& tokenizer,
                                           const std::optional<std::string>& end_of_turn) {
  const NamedTemplates templates = read_templates(folder);
  if (templates.empty()) return std::nullopt;
  const auto state = std::make_shared<State>();
  const TemplateText& usual = templates.at(kDefaultTemplate);
  state->tokenizer = tokenizer;
  state->source = usual.source;
  state->usual = Template::parse(usual.source, usual.place);
  state->special_tokens = read_special_tokens(folder, tokenizer);
  Json identity = {usual.source, state->special_tokens};
  if (const auto other = templates.find("tool_use"); other != templates.end()) {
    state->with_tools = Template::parse(other->second.source, other->second.place);
    identity.push_back(other->second.source);
  }

  ChatFormat format;
  format.state_ = state;
  // A dialogue is given another shape only if that brings out what the template would otherwise lose.
  if (!contains(sample_exchange(format), "70330")) {
    state->wants_parts = true;
    state->wants_parts = has_as_text(sample_exchange(format), "70330");
  }
  if (!contains(sample_exchange(format, "70220"), "70220")) {
    for (const ReasoningIn place : {ReasoningIn::kPart, ReasoningIn::kBlock, ReasoningIn::kKey}) {
      state->reasoning_in = place;
      if (writes_reasoning(format)) break;
    }
  }
  state->wants_arguments_as_text = needs_text_arguments(format);
  state->stop_ids = find_stop_ids(folder, tokenizer);
  state->turn_end = find_turn_end(format, end_of_turn);
  if (!state->turn_end.ids.empty()) add_once(state->stop_ids, state->turn_end.ids.front());
  // A model cannot know which turn is the last, so it will end its answers with either marker.
  if (const std::vector<TokenId>& ids = state->turn_end.ids;
      ids.size() > 1 && !ends_thoughts(format, tokenizer.spelling(ids[1])))
    add_once(state->stop_ids, ids[1]);
  if (const auto& calls = state->turn_end.after_calls) add_once(state->stop_ids, calls->id);
  std::vector<TokenId> sorted = state->stop_ids;
  std::ranges::sort(sorted);
  identity.push_back({sorted, state->turn_end.ids});
  state->hash = content_hash(json_line(identity));
  return format;
}

std::string ChatFormat::render(const Json& dialogue, bool add_generation_prompt, int64_t now_seconds) const {
  Json variables = state_->special_tokens;
  if (dialogue.contains("chat_template_kwargs")) variables.update(dialogue["chat_template_kwargs"]);
  for (const char* key : {"tools", "documents"}) {
    if (dialogue.contains(key) || !variables.contains(key)) variables[key] = dialogue.value(key, Json());
  }
  variables["add_generation_prompt"] = add_generation_prompt;
  for (Json& message : variables["messages"] = dialogue.at("messages")) name_reasoning(message);
  shape_contents(variables["messages"], state_->wants_parts, state_->reasoning_in);
  const bool has_tools = state_->with_tools && !variables["tools"].is_null();
  return (has_tools ? *state_->with_tools : state_->usual).render(variables, now_seconds);
}

std::optional<std::string> ChatFormat::try_render(const Json& dialogue, bool add_generation_prompt) const
    try {
  return render(dialogue, add_generation_prompt);
} catch (const InputError&) {
  return std::nullopt;
}

const std::string& ChatFormat::source() const { return state_->source; }
const std::vector<TokenId>& ChatFormat::stop_ids() const { return state_->stop_ids; }
const TurnEnd& ChatFormat::turn_end() const { return state_->turn_end; }
bool ChatFormat::wants_arguments_as_text() const { return state_->wants_arguments_as_text; }
const Tokenizer& ChatFormat::tokenizer() const { return state_->tokenizer; }
const std::string& ChatFormat::hash() const { return state_->hash; }

std::vector<TokenId> find_stop_ids(const Path& folder, const Tokenizer& tokenizer) {
  std::vector<TokenId> ids;
  for (const TokenId id : find_eos_ids(folder, tokenizer)) add_once(ids, id);
  for (const TokenId id : find_generation_eos_ids(folder, tokenizer)) add_once(ids, id);
  return ids;
}

}  // namespace keel
