// Learns where a template puts the turns of a dialogue, by writing marks into them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/search.h"
#include "text/dialogue/chat_format.h"

namespace keel {

struct Mark {
  enum class Kind : uint8_t {
    kBegin,      // before the content of an assistant's turn
    kEnd,        // after the content of any turn
    kThought,    // after reasoning, in its own field or within the content
    kCall,       // after the name in the turn's last call
    kResult,     // at the start of what a tool answers, or within it if it is data
    kTools,      // in the last of the dialogue's tools
    kDocuments,  // and of its documents
  };
  size_t message = 0;  // kNone for the dialogue's own tools and documents
  Kind kind = Kind::kEnd;
  std::string path;  // of a string in the dialogue, as a JSON pointer
  size_t offset = 0;
};

// Whether an answer starts with a tag such as <think>, which a template may write anew.
bool starts_with_thought_tag(std::string_view content);

struct MarkedText {
  struct Place {
    size_t mark = 0;
    size_t at = 0;
  };
  std::string text;           // without the marks
  std::vector<Place> places;  // in order; a mark may have none, or several
};

// Keeps references to its arguments.
class MarkedDialogue {
 public:
  // `text` is the dialogue's.
  MarkedDialogue(const ChatFormat& format, const Json& dialogue, const std::string& text);

  // All that the turns have room for, in order.
  const std::vector<Mark>& marks() const { return marks_; }
  // Whether a mark is in use. One is not if it changes what the template does.
  bool is_used(size_t mark) const { return is_used_[mark]; }
  const std::vector<MarkedText::Place>& places() const { return places_; }
  // The first `messages` turns and the generation prompt. Empty if the template refuses those.
  std::optional<MarkedText> prompt(size_t messages) const;
  // The turns up to and with `turn`, before any tool has answered it. Empty likewise.
  std::optional<MarkedText> before_results(size_t turn) const;

 private:
  Json first_turns(size_t messages) const;
  std::optional<MarkedText> render(const Json& dialogue, bool add_generation_prompt) const;
  void use_harmless(size_t first, size_t count);

  const ChatFormat& format_;
  const Json& dialogue_;
  const std::string& text_;
  std::string opening_;  // of every mark
  std::vector<Mark> marks_;
  std::vector<bool> is_used_;
  std::vector<MarkedText::Place> places_;
};

}  // namespace keel
