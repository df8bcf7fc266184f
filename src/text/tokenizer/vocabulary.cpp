#include "text/tokenizer/vocabulary.h"

#include <bit>

#include "base/error.h"
#include "text/tokenizer/byte_vector.h"

namespace keel::bpe {
namespace {

constexpr uint32_t kIdMask = (1U << kTokenIdBits) - 1;

uint32_t tag_of(uint64_t hash) { return static_cast<uint32_t>(hash) & ~kIdMask; }

TokenId id_in(uint32_t slot) { return static_cast<TokenId>(slot & kIdMask) - 1; }

uint64_t hash_of(std::string_view token) {
  const char* bytes = token.data();
  const size_t size = token.size();
  if (size >= 8) {
    uint64_t state = size;
    for (size_t at = 0; at + 8 < size; at += 8)
      state = mix_words(state, load_unaligned<uint64_t>(bytes + at));
    return mix_words(state, load_unaligned<uint64_t>(bytes + size - 8));
  }
  if (size >= 4) {
    return mix_words(load_unaligned<uint32_t>(bytes) | size << 32,
                     load_unaligned<uint32_t>(bytes + size - 4));
  }
  const auto byte = [&](size_t at) { return uint64_t{static_cast<uint8_t>(bytes[at])}; };
  return mix_words(size, size == 0 ? 0 : byte(0) | byte(size / 2) << 8 | byte(size - 1) << 16);
}

}  // namespace

void Vocabulary::add(std::string_view token, int64_t id) {
  if (id < 0 || id > kMaxTokenId) {
    refuse("the token {:?} has the id {}, outside 0 to {}; repair the file or fetch it again", token, id,
           kMaxTokenId);
  }
  if (id >= size()) places_.resize(id + 1);
  if (places_[id].start != kUnused) {
    refuse("the tokens {:?} and {:?} both have the id {}; give each its own",
           spelling(static_cast<TokenId>(id)), token, id);
  }
  places_[id] = {static_cast<uint32_t>(text_.size()), static_cast<uint32_t>(token.size())};
  text_ += token;
  ++count_;
  longest_bytes_ = std::max(longest_bytes_, token.size());
}

void Vocabulary::index() {
  constexpr TokenId kLookAhead = 16;
  slots_ = ZeroedArray<uint32_t>(std::bit_ceil<size_t>(3 * count_ + 2));
  shift_ = 64 - std::countr_zero(slots_.size());
  for (TokenId id = 0; id < size(); ++id) {
    if (contains(id + kLookAhead)) __builtin_prefetch(&slots_[hash_of(spelling(id + kLookAhead)) >> shift_]);
    if (!contains(id)) continue;
    const uint64_t code = hash_of(spelling(id));
    uint32_t& slot = slots_[slot_of(spelling(id), code)];
    if (slot != 0) refuse("the token {:?} is in the vocabulary twice; remove one", spelling(id));
    slot = tag_of(code) | (id + 1);
  }
}

size_t Vocabulary::slot_of(std::string_view token, uint64_t hash) const {
  for (size_t at = hash >> shift_;; at = (at + 1) & (slots_.size() - 1)) {
    const uint32_t slot = slots_[at];
    if (slot == 0) return at;
    if ((slot & ~kIdMask) == tag_of(hash) && spelling(id_in(slot)) == token) return at;
  }
}

TokenId Vocabulary::find(std::string_view token) const {
  return id_in(slots_[slot_of(token, hash_of(token))]);
}

void Vocabulary::find_all(std::span<const std::string_view> tokens,
                          std::array<TokenId, kSideBySide>& ids) const {
  std::array<uint64_t, kSideBySide> hashes;
  for (size_t at = 0; at < tokens.size(); ++at) {
    hashes[at] = hash_of(tokens[at]);
    __builtin_prefetch(&slots_[hashes[at] >> shift_]);
  }
  if (count_ > 0) {
    for (size_t at = 0; at < tokens.size(); ++at) {
      ids[at] = std::max(id_in(slots_[hashes[at] >> shift_]), 0);
      __builtin_prefetch(&places_[ids[at]]);
    }
    for (const TokenId id : std::span(ids).first(tokens.size())) {
      __builtin_prefetch(text_.data() + std::min<size_t>(places_[id].start, text_.size()));
    }
  }
  for (size_t at = 0; at < tokens.size(); ++at) ids[at] = id_in(slots_[slot_of(tokens[at], hashes[at])]);
}

}  // namespace keel::bpe
