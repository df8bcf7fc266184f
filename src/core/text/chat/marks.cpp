#include "core/text/chat/marks.h"

#include <algorithm>
#include <charconv>

#include "core/base/error.h"
#include "core/base/hash.h"
#include "core/base/json.h"
#include "core/text/tokenizer/unicode.h"

namespace keel {
namespace {

using Kind = Mark::Kind;
constexpr size_t kNumberDigits = 6;

// The name in a turn's last call, or null. T is Json or const Json.
template <class T>
T* call_name(T& message) {
  if (!message.contains("tool_calls") || message["tool_calls"].empty()) return nullptr;
  T& call = message["tool_calls"].back();
  T& function = call.contains("function") ? call["function"] : call;
  return function.contains("name") && function["name"].is_string() ? &function["name"] : nullptr;
}

bool has_text(const Json& message) {
  if (!message.contains("content") || !message["content"].is_string()) return false;
  const auto& content = message["content"].get_ref<const std::string&>();
  return bpe::skip_class(content, 0, bpe::kSpaceClass) < content.size();
}

// Within the white space at the content's ends, which many templates trim.
void insert_mark(Json& message, Kind kind, const std::string& mark) {
  auto& text = (kind == Kind::kCall ? *call_name(message) : message["content"]).get_ref<std::string&>();
  text.insert(kind == Kind::kBegin ? bpe::skip_class(text, 0, bpe::kSpaceClass)
                                   : bpe::skip_spaces_back(text, text.size()),
              mark);
}

}  // namespace

MarkedDialogue::MarkedDialogue(const ChatFormat& format, const Json& dialogue, const std::string& text)
    // Digits outlast escaping and changes of case. The 9 occurs once, so no digits before a mark can seem to
    // start it.
    : format_(format), dialogue_(dialogue), text_(text), opening_(fmt::format("9{:022o}", hash64(text))) {
  const Json& messages = dialogue.at("messages");
  for (size_t i = 0; i < messages.size(); ++i) {
    const bool is_answer = messages[i].at("role") == "assistant";
    if (has_text(messages[i])) {
      if (is_answer) marks_.push_back({i, Kind::kBegin});
      marks_.push_back({i, Kind::kEnd});
    }
    if (is_answer && call_name(messages[i]) != nullptr) marks_.push_back({i, Kind::kCall});
  }
  is_used_.resize(marks_.size());
  use_harmless(0, marks_.size());
}

// Tries the marks together, and failing that, each half of them.
void MarkedDialogue::use_harmless(size_t first, size_t count) {
  if (count == 0) return;
  std::fill_n(is_used_.begin() + static_cast<ptrdiff_t>(first), count, true);
  std::optional<MarkedText> marked = render(dialogue_.at("messages").size(), false);
  if (marked && marked->text == text_) {
    places_ = std::move(marked->places);
    return;
  }
  std::fill_n(is_used_.begin() + static_cast<ptrdiff_t>(first), count, false);
  if (count == 1) return;
  use_harmless(first, count / 2);
  use_harmless(first + count / 2, count - count / 2);
}

std::optional<MarkedText> MarkedDialogue::render(size_t messages, bool add_generation_prompt) const {
  Json dialogue = dialogue_;
  auto& turns = dialogue["messages"].get_ref<Json::array_t&>();
  turns.resize(messages);
  for (size_t i = 0; i < marks_.size() && marks_[i].message < messages; ++i) {
    if (is_used_[i])
      insert_mark(turns[marks_[i].message], marks_[i].kind,
                  fmt::format("{}{:0{}}", opening_, i, kNumberDigits));
  }
  std::string rendered;
  try {
    rendered = format_.render(dialogue, add_generation_prompt);
  } catch (const InputError&) {
    return std::nullopt;
  }
  MarkedText marked;
  std::string_view rest = rendered;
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
