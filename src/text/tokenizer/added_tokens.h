// Finds the "added_tokens" of a tokenizer.json in a text, before the model sees it.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/tokenizer.h"

namespace keel::bpe {

class AddedTokenFinder {
 public:
  AddedTokenFinder() = default;
  // Looks for the content of each token, which is not empty.
  explicit AddedTokenFinder(std::vector<AddedToken> tokens);

  // Passes the tokens and the text between them, in order. The leftmost token wins, and of those the longest.
  // One stays in the text if `is_text` says so, which is told where it starts.
  void split(Piece piece, const std::function<void(Piece)>& take_text,
             const std::function<void(const AddedToken&)>& take_token,
             const std::function<bool(const AddedToken&, size_t)>& is_text = {}) const;
  bool empty() const { return tokens_.empty(); }

 private:
  // The next token, and in `at` its start; null if there is none.
  const AddedToken* find(std::string_view text, size_t& at) const;
  size_t find_anchor(std::string_view text, size_t at) const;
  const AddedToken* longest_prefix_of(std::string_view text) const;

  std::vector<AddedToken> tokens_;  // sorted by content
  // A token's anchor is its first byte that is not a space, since spaces are too common to stop at.
  std::string anchors_;
  std::array<bool, 256> is_anchor_{};
  size_t most_leading_spaces_ = 0;
};

}  // namespace keel::bpe
