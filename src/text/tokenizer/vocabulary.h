// The model's tokens: from spelling to id and back.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/zeroed_array.h"

namespace keel::bpe {

inline constexpr int kTokenIdBits = 21;
inline constexpr TokenId kMaxTokenId = 2'000'000;
inline constexpr TokenId kNoToken = -1;

class Vocabulary {
 public:
  // Refuses an id that is out of range or taken. Tokens can be found once index() has been called.
  void add(std::string_view token, int64_t id);
  // Refuses a token that was added twice.
  void index();

  // How many tokens there are.
  int64_t count() const { return count_; }
  // One more than the largest id.
  int64_t size() const { return static_cast<int64_t>(places_.size()); }
  size_t longest_bytes() const { return longest_bytes_; }
  bool contains(TokenId id) const { return id >= 0 && id < size() && places_[id].start != kUnused; }
  std::string_view spelling(TokenId id) const {
    return {text_.data() + places_[id].start, places_[id].bytes};
  }

  // The id of `token`, or kNoToken.
  TokenId find(std::string_view token) const;
  // The same for several tokens, which wait for memory together.
  static constexpr size_t kSideBySide = 96;
  void find_all(std::span<const std::string_view> tokens, std::array<TokenId, kSideBySide>& ids) const;

 private:
  static constexpr uint32_t kUnused = ~uint32_t{0};
  struct Place {
    uint32_t start = kUnused;
    uint32_t bytes = 0;
  };

  size_t slot_of(std::string_view token, uint64_t hash) const;

  std::string text_;
  std::vector<Place> places_;    // by id
  ZeroedArray<uint32_t> slots_;  // some bits of the hash, then id + 1
  int shift_ = 0;
  int64_t count_ = 0;
  size_t longest_bytes_ = 0;
};

}  // namespace keel::bpe
