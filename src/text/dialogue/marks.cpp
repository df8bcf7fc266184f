#include "text/dialogue/marks.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/hash.h"
#include "base/json.h"
#include "text/dialogue/fields.h"
#include "text/dialogue/turns.h"
#include "text/tokenizer/unicode.h"

namespace keel {
namespace {

using Kind = Mark::Kind;
using Pointer = Json::json_pointer;
constexpr size_t kNumberDigits = 6;

// What opens and closes reasoning that is written into an answer.
constexpr auto kThoughtTags = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"<think>", "</think>"}, {"[THINK]", "[/THINK]"}, {"<|channel>thought", "<channel|>"}});

// Marks go within the white space at a text's ends, which many templates trim.
size_t start_of(std::string_view text) { return bpe::skip_class(text, 0, bpe::kSpaceClass); }
size_t end_of(std::string_view text) { return bpe::skip_spaces_back(text, text.size()); }

// A string in `value`, which is at `path`, that any template writes if it writes the value at all.
std::optional<Pointer> telling_string(const Json& value, const Pointer& path) {
  if (end_of(string_in(value)) > 0) return path;
  if (value.is_array())
    return value.empty() ? std::nullopt : telling_string(value.back(), path / (value.size() - 1));
  if (!value.is_object()) return std::nullopt;
  for (const char* key : {"function", "response", "content", "text", "name"}) {
    if (auto found = value.contains(key) ? telling_string(value[key], path / key) : std::nullopt)
      return found;
  }
  for (const auto& [key, item] : value.items()) {
    if (auto found = telling_string(item, path / key)) return found;
  }
  return std::nullopt;
}

void add_inline_thoughts(std::string_view content, size_t turn, const Pointer& path,
                         std::vector<Mark>& marks) {
  const auto first = std::ssize(marks);
  for (const auto& [opening, closing] : kThoughtTags) {
    for (size_t from = 0, at = 0; (at = content.find(closing, from)) != kNone; from = at + closing.size()) {
      const size_t end = end_of(content.substr(0, at));
      if (end > from && !content.substr(0, end).ends_with(opening))
        marks.push_back({turn, Kind::kThought, path.to_string(), end});
    }
  }
  std::ranges::sort(marks.begin() + first, marks.end(), {}, &Mark::offset);
}

std::vector<Mark> list_marks(const Json& dialogue) {
  std::vector<Mark> marks;
  const auto add = [&](size_t turn, Kind kind, const Pointer& path) {
    const auto found = dialogue.contains(path) ? telling_string(dialogue[path], path) : std::nullopt;
    if (!found) return;
    const std::string_view text = string_in(dialogue[*found]);
    const bool is_at_start = kind == Kind::kBegin || kind == Kind::kResult;
    marks.push_back({turn, kind, found->to_string(), is_at_start ? start_of(text) : end_of(text)});
  };
  for (size_t turn = 0; turn < dialogue.at("messages").size(); ++turn) {
    const Pointer path = Pointer("/messages") / turn;
    const Json& message = dialogue[path];
    if (message.at("role") != "assistant") {
      // OLMo's templates take the tools from a turn.
      for (const char* key : {"functions", "tools"}) {
        if (!dialogue.contains("tools")) add(turn, Kind::kTools, path / key);
      }
      if (is_result(message)) add(turn, Kind::kResult, path / "content");
      if (message.at("content").is_string()) add(turn, Kind::kEnd, path / "content");
      continue;
    }
    add(turn, Kind::kThought, path / "reasoning_content");
    add(turn, Kind::kBegin, path / "content");
    add_inline_thoughts(string_in(message.at("content")), turn, path / "content", marks);
    add(turn, Kind::kEnd, path / "content");
    add(turn, Kind::kCall, path / "tool_calls");
    add(turn, Kind::kCall, path / "function_calls");
    add(turn, Kind::kResult, path / "tool_responses");
  }
  add(kNone, Kind::kTools, Pointer("/tools"));
  add(kNone, Kind::kDocuments, Pointer("/documents"));
  return marks;
}

}  // namespace

bool starts_with_thought_tag(std::string_view content) {
  content.remove_prefix(start_of(content));
  return std::ranges::any_of(kThoughtTags, [&](const auto& tags) {
    return content.starts_with(tags.first) || content.starts_with(tags.second);
  });
}

MarkedDialogue::MarkedDialogue(const ChatFormat& format, const Json& dialogue, const std::string& text)
    // Digits outlast escaping and changes of case. The 9 occurs once, so no digits before a mark can seem to
    // start it.
    : format_(format),
      dialogue_(dialogue),
      text_(text),
      opening_(fmt::format("9{:022o}", hash64(text))),
      marks_(list_marks(dialogue)),
      is_used_(marks_.size()) {
  use_harmless(0, marks_.size());
}

// Tries the marks together, and failing that, each half of them.
void MarkedDialogue::use_harmless(size_t first, size_t count) {
  if (count == 0) return;
  std::fill_n(is_used_.begin() + static_cast<ptrdiff_t>(first), count, true);
  std::optional<MarkedText> marked = render(first_turns(dialogue_.at("messages").size()), false);
  if (marked && marked->text == text_) {
    places_ = std::move(marked->places);
    return;
  }
  std::fill_n(is_used_.begin() + static_cast<ptrdiff_t>(first), count, false);
  if (count == 1) return;
  use_harmless(first, count / 2);
  use_harmless(first + count / 2, count - count / 2);
}

std::optional<MarkedText> MarkedDialogue::prompt(size_t messages) const {
  return render(first_turns(messages), true);
}

std::optional<MarkedText> MarkedDialogue::before_results(size_t turn) const {
  Json dialogue = first_turns(turn + 1);
  dialogue["messages"].back().erase("tool_responses");
  return render(dialogue, false);
}

Json MarkedDialogue::first_turns(size_t messages) const {
  Json dialogue = dialogue_;
  dialogue["messages"].get_ref<Json::array_t&>().resize(messages);
  // From the back, so that the offsets still hold.
  for (size_t i = marks_.size(); i-- > 0;) {
    const Mark& mark = marks_[i];
    if (!is_used_[i] || (mark.message >= messages && mark.message != kNone)) continue;
    dialogue[Pointer(mark.path)].get_ref<std::string&>().insert(
        mark.offset, fmt::format("{}{:0{}}", opening_, i, kNumberDigits));
  }
  return dialogue;
}

std::optional<MarkedText> MarkedDialogue::render(const Json& dialogue, bool add_generation_prompt) const {
  const std::optional<std::string> rendered = format_.try_render(dialogue, add_generation_prompt);
  if (!rendered) return std::nullopt;
  MarkedText marked;
  std::string_view rest = *rendered;
  for (size_t at = 0; (at = rest.find(opening_)) != std::string_view::npos;) {
    const std::string_view digits = rest.substr(at + opening_.size(), kNumberDigits);
    size_t mark = marks_.size();
    std::from_chars(digits.data(), digits.data() + digits.size(), mark);
    if (mark >= marks_.size()) return std::nullopt;
    marked.text += rest.substr(0, at);
    marked.places.push_back({mark, marked.text.size()});
    rest.remove_prefix(at + opening_.size() + digits.size());
  }
  marked.text += rest;
  return marked;
}

}  // namespace keel
