#include "text/tokenizer/added_tokens.h"

#include <algorithm>
#include <utility>

#include "text/tokenizer/byte_vector.h"
#include "text/tokenizer/unicode.h"

namespace keel::bpe {

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::ranges::sort(tokens_, {}, &AddedToken::content);
  for (const AddedToken& token : tokens_) {
    size_t spaces = token.content.find_first_not_of(' ');
    if (spaces == std::string::npos) spaces = 0;
    most_leading_spaces_ = std::max(most_leading_spaces_, spaces);
    const char anchor = token.content[spaces];
    if (!std::exchange(is_anchor_[static_cast<uint8_t>(anchor)], true)) anchors_ += anchor;
  }
}

size_t AddedTokenFinder::find_anchor(std::string_view text, size_t at) const {
  if (anchors_.empty()) return text.size();
  if (anchors_.size() == 1) return std::min(text.find(anchors_[0], at), text.size());
  if (anchors_.size() <= 4) {
    const auto anchor = [&](size_t index) {
      return static_cast<signed char>(anchors_[index % anchors_.size()]);
    };
    return find_byte(text, at,
                     [a = anchor(0), b = anchor(1), c = anchor(2), d = anchor(3)](ByteVector bytes) {
                       return (bytes == a) | (bytes == b) | (bytes == c) | (bytes == d);
                     });
  }
  while (at < text.size() && !is_anchor_[static_cast<uint8_t>(text[at])]) ++at;
  return at;
}

const AddedToken* AddedTokenFinder::longest_prefix_of(std::string_view text) const {
  // The last token that sorts no later than the text is the answer, or shows how long the answer can be.
  for (auto end = tokens_.end();;) {
    end = std::upper_bound(tokens_.begin(), end, text,
                           [](std::string_view a, const AddedToken& b) { return a < b.content; });
    if (end == tokens_.begin()) return nullptr;
    const std::string& content = (--end)->content;
    if (text.starts_with(content)) return &*end;
    text = text.substr(0, std::ranges::mismatch(text, content).in1 - text.begin());
  }
}

const AddedToken* AddedTokenFinder::find(std::string_view text, size_t& at) const {
  for (size_t anchor = 0; (anchor = find_anchor(text, at)) < text.size();) {
    size_t start = anchor;
    while (start > at && anchor - start < most_leading_spaces_ && text[start - 1] == ' ') --start;
    for (at = start; at <= anchor; ++at) {
      if (const AddedToken* token = longest_prefix_of(text.substr(at))) return token;
    }
  }
  return nullptr;
}

void AddedTokenFinder::split(Piece piece, const std::function<void(Piece)>& take_text,
                             const std::function<void(const AddedToken&)>& take_token,
                             const std::function<bool(const AddedToken&, size_t)>& is_text) const {
  const std::string_view text = piece.text;
  size_t passed = 0;
  size_t stripped_to = 0;
  size_t at = 0;
  while (const AddedToken* token = find(text, at)) {
    size_t start = at;
    // The search goes on from here even if white space is taken along, so a token can be found within that.
    at += token->content.size();
    size_t end = at;
    if (token->single_word && ((start > 0 && has_class_at(text, start_before(text, start), kWordClass)) ||
                               (end < text.size() && has_class_at(text, end, kWordClass)))) {
      continue;
    }
    if (is_text && is_text(*token, start)) continue;
    if (token->strip_left) start = skip_spaces_back(text, start, passed);
    if (token->strip_right) end = stripped_to = skip_class(text, std::max(end, stripped_to), kSpaceClass);
    if (passed < start) take_text(piece.part(passed, start));
    if (start < end) take_token(*token);
    passed = end;
  }
  if (passed < text.size()) take_text(piece.part(passed, text.size()));
}

}  // namespace keel::bpe
