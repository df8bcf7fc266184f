// Finds the assistant's turns in the text that a template makes of a dialogue.
//
// Rendering ever longer beginnings of the dialogue would not do, as templates rewrite earlier turns and move
// the system's. So it is rendered a second time with marks in its turns, which must change nothing but their
// own places. A turn then runs from the end of the generation prompt that would have asked for it to the
// first end-of-turn token after its marks. {% generation %} blocks are not used: many take in the header, or
// leave out that token. A mark that does not come out shows what the template drops.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "text/dialogue/chat_format.h"

namespace keel {

// Offsets in the text.
struct Answer {
  size_t begin = 0;   // after the header
  size_t marker = 0;  // of the token that ends the turn
  size_t end = 0;     // after that token
  // None if a tool's result follows within the turn. Then `marker` is `end`.
  std::optional<TokenId> marker_id;
};

struct RenderedDialogue {
  std::string text;             // with the end of a last, trained turn that the template leaves open
  std::vector<Answer> answers;  // in order; not those that are empty, or have "weight": 0
  bool is_partial = false;      // the template leaves out the reasoning of a turn that is not trained
};

// Safe to share between threads.
class AnswerFinder {
 public:
  explicit AnswerFinder(ChatFormat format);

  // `text` is the dialogue's, and `as_text` tells the markers in it that are the users' own.
  // Refuses a turn that the template does not end with a token, and a dialogue of which it drops a part.
  RenderedDialogue find(const Json& dialogue, std::string text, const TokensAsText& as_text) const;

 private:
  class Search;

  ChatFormat format_;
  std::vector<std::pair<std::string, TokenId>> markers_;
  bool has_generation_prompt_ = true;
};

}  // namespace keel
