#include "text/dialogue/turn_end.h"

#include <algorithm>

#include "base/encoding.h"
#include "base/error.h"
#include "base/json.h"
#include "base/search.h"
#include "base/strings.h"
#include "text/dialogue/template_files.h"
#include "text/dialogue/tool_calls.h"

namespace keel {
namespace {

// Digits, which no change of case alters.
constexpr std::array<std::string_view, 4> kSampleTurns = {"70110", "70220", "70330", "70440"};

Json sample_dialogue(size_t first_turn, bool with_system) {
  Json messages = Json::array();
  if (with_system) messages.push_back({{"role", "system"}, {"content", "70000"}});
  for (size_t i = first_turn; i < kSampleTurns.size(); ++i)
    messages.push_back({{"role", i % 2 == 0 ? "user" : "assistant"}, {"content", kSampleTurns[i]}});
  return {{"messages", messages}};
}

// What follows a turn's content, up to the next turn's.
std::string_view tail_of(std::string_view text, size_t turn) {
  const size_t at = text.rfind(kSampleTurns[turn]);
  if (at == kNone) return {};
  text.remove_prefix(at + kSampleTurns[turn].size());
  return turn + 1 < kSampleTurns.size() ? text.substr(0, text.find(kSampleTurns[turn + 1])) : text;
}

// The marker such as <|im_end|> or [/INST] that `text` starts with, or "".
std::string_view leading_marker(std::string_view text) {
  constexpr size_t kLongest = 64;
  if (!text.starts_with('<') && !text.starts_with('[')) return {};
  const size_t end = text.substr(0, kLongest).find_first_of(text[0] == '<' ? "> \n" : "] \n");
  return end == kNone || text[end] == ' ' || text[end] == '\n' ? "" : text.substr(0, end + 1);
}

std::vector<TokenId> ids_in_tail(const Tokenizer& tokenizer, std::string_view tail) {
  return bare_ids(tokenizer, fmt::format("a{}", tail));
}

bool is_special_id(const Tokenizer& tokenizer, TokenId id) {
  return tokenizer.decode(std::span(&id, 1), /*skip_special=*/true).empty();
}

// The marker in `tail`. One that comes after other text counts only if `other` has the same, since the last
// turn may be followed by an EOS that ends the whole dialogue.
std::string marker_in(const ChatFormat& format, std::string_view tail, std::string_view other) {
  const Tokenizer& tokenizer = format.tokenizer();
  const std::vector<TokenId> ids = ids_in_tail(tokenizer, tail);
  tail = trimmed(tail);
  for (const bool only_stops : {true, false}) {
    for (const TokenId id : ids) {
      const bool is_special = is_special_id(tokenizer, id);
      if (std::ranges::count(format.stop_ids(), id) == 0 && (only_stops || !is_special)) continue;
      std::string marker = tokenizer.spelling(id);
      const size_t at = tail.find(marker);
      if (at == 0 || (at != kNone && trimmed(other).starts_with(tail.substr(0, at + marker.size()))))
        return marker;
    }
  }
  return std::string(leading_marker(tail));
}

std::optional<TokenId> marker_id(const Tokenizer& tokenizer, const std::string& marker,
                                 std::string_view tail) {
  const std::optional<TokenId> id = tokenizer.find(marker);
  return id && std::ranges::count(ids_in_tail(tokenizer, tail), *id) > 0 ? id : std::nullopt;
}

// The template's other markers split as well, so the cure lists them too.
std::string explain_split(const Tokenizer& tokenizer, const std::string& marker, std::string_view text) {
  std::vector<std::string> split;
  for (size_t at = 0; (at = text.find("<|", at)) != kNone; ++at) {
    const std::string other(leading_marker(text.substr(at)));
    if (!other.empty() && std::ranges::count(split, other) == 0 && !stays_whole(tokenizer, other))
      split.push_back(other);
  }
  if (std::ranges::count(split, marker) == 0) split.push_back(marker);
  std::string list;
  for (const std::string& token : split) list += (list.empty() ? "" : ", ") + json_line(token);
  return fmt::format(
      "the chat template ends a turn with {}, which is not one token of this tokenizer, so there is "
      "no token that could stop the model; set model.add_tokens = [{}], or use data.chat_template = \"{}\", "
      "which needs "
      "only EOS",
      quote(marker), list, kPlainTemplate);
}

// `last` and `earlier` are what follows the same text in a last turn and in an earlier one, which has `id`.
Closing closing_of(const Tokenizer& tokenizer, TokenId id, std::string_view last, std::string_view earlier) {
  const std::string marker = tokenizer.spelling(id);
  earlier = earlier.substr(0, earlier.find(marker) + marker.size());
  const size_t shared = std::ranges::mismatch(last, earlier).in1 - last.begin();
  return {std::string(last.substr(shared)), std::string(earlier.substr(shared)), id};
}

// Where the model must stop for its calls to be answered: at a token that stops it anyway, or else at a
// special token before the result, such as Apertus's <|tools_suffix|> and GLM's <|observation|>.
std::optional<Closing> find_calls_end(const ChatFormat& format, TokenId turn_end) {
  Json dialogue = adapted(Json::parse(R"({"messages": [{"role": "user", "content": "70110"},
      {"role": "assistant", "content": "", "tool_calls":
       [{"id": "123456789", "type": "function", "function": {"name": "f", "arguments": {"a": "70220"}}}]},
      {"role": "tool", "tool_call_id": "123456789", "name": "f", "content": "70330"}]})"),
                          format);
  const std::string answered = format.try_render(dialogue).value_or("");
  dialogue["messages"].erase(2);
  const std::string unanswered = format.try_render(dialogue).value_or("");
  if (!contains(answered, "70330") || !contains(unanswered, "70220")) return std::nullopt;
  const Tokenizer& tokenizer = format.tokenizer();
  const std::string_view last = tail_of(unanswered, 1);
  const std::string_view earlier = tail_of(answered, 1);
  const std::vector<TokenId> ids = ids_in_tail(tokenizer, earlier);
  const auto is_special = [&](TokenId id) { return is_special_id(tokenizer, id); };
  auto found = std::ranges::find_if(
      ids, [&](TokenId id) { return id == turn_end || std::ranges::count(format.stop_ids(), id) > 0; });
  if (found == ids.end()) {
    // The first that only a result brings, or else the call's own last token.
    const auto call_end = std::ranges::mismatch(ids, ids_in_tail(tokenizer, last)).in1;
    found = std::find_if(call_end, ids.end(), is_special);
    if (found == ids.end() && call_end != ids.begin() && is_special(call_end[-1])) found = call_end - 1;
  }
  return found == ids.end() ? std::nullopt : std::optional(closing_of(tokenizer, *found, last, earlier));
}

}  // namespace

std::string sample_text(const ChatFormat& format) {
  // Some templates insist on a system's turn, and some take a single exchange.
  for (const auto& [first_turn, with_system] : {std::pair(0, false), {0, true}, {2, true}}) {
    if (auto text = format.try_render(sample_dialogue(first_turn, with_system))) return *std::move(text);
  }
  return format.render(sample_dialogue(2, /*with_system=*/false), /*add_generation_prompt=*/false);
}

TurnEnd find_turn_end(const ChatFormat& format, const std::optional<std::string>& given) {
  std::string text;
  try {
    text = sample_text(format);
  } catch (const InputError& error) {
    return {.problem = fmt::format("the chat template fails on a plain dialogue: {}", error.what())};
  }
  if (text.find(kSampleTurns.back()) == kNone) {
    return {.problem =
                "the chat template does not write the assistant's turns; choose another with "
                "data.chat_template"};
  }
  const Tokenizer& tokenizer = format.tokenizer();
  const std::string_view earlier = tail_of(text, 1);
  // A template that leaves the last turn open still shows where a model that it trained will stop.
  const bool is_open = trimmed(tail_of(text, 3)).empty();
  const std::string_view last = is_open ? earlier : tail_of(text, 3);
  TurnEnd end{.marker = given ? *given : marker_in(format, last, earlier)};
  if (end.marker.empty()) {
    end.problem = fmt::format(
        "the chat template writes {} after the assistant's last turn, and no token that could stop the "
        "model; add {{{{ eos_token }}}} there, name the marker with data.end_of_turn, or use "
        "data.chat_template = \"{}\"",
        quote(tail_of(text, 3)), kPlainTemplate);
  } else if (last.find(end.marker) == kNone) {
    end.problem = fmt::format(
        "data.end_of_turn is {}, and the chat template writes {} after an assistant's turn; name a token "
        "from that",
        quote(end.marker), quote(last));
  } else if (const std::optional<TokenId> id = marker_id(tokenizer, end.marker, last)) {
    end.ids.push_back(*id);
    if (is_open) {
      end.after_answer = closing_of(tokenizer, *id, tail_of(text, 3), earlier);
      end.after_calls = find_calls_end(format, *id);
    }
    const bool differs = earlier.find(end.marker) == kNone;
    const std::string other = differs ? marker_in(format, earlier, "") : "";
    // A token that also opens the dialogue starts turns, and does not end them.
    const bool ends_turns = !other.empty() && !trimmed(text).starts_with(other);
    if (const auto other_id = ends_turns ? marker_id(tokenizer, other, earlier) : std::nullopt)
      end.ids.push_back(*other_id);
  } else {
    end.problem = explain_split(tokenizer, end.marker, text);
  }
  return end;
}

}  // namespace keel
