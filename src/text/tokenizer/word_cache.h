// Remembers the tokens of the words seen so far, in bounded memory.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "text/tokenizer/byte_vector.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/zeroed_array.h"

namespace keel::bpe {

// Entries lie end to end in the order they came, so the frequent ones share a few lines of the processor's
// cache. Every word that is passed in must be followed by kPaddingBytes of readable memory.
class WordCache {
 public:
  static constexpr size_t kPaddingBytes = 32;
  static constexpr size_t kMaxWordBytes = 255;
  static constexpr size_t kMaxBytes = size_t{16} << 20;

  // A cell for the two lengths, the word's bytes filled up to whole cells, then its tokens. At least
  // kPaddingBytes can be read from the start of the bytes, and from the start of the tokens.
  class Entry {
   public:
    Entry() = default;
    explicit Entry(const uint32_t* cells) : cells_(cells) {}

    size_t word_bytes() const { return cells_[0] & 0xFFFF; }
    const char* word() const { return reinterpret_cast<const char*>(cells_ + 1); }
    std::span<const TokenId> tokens() const {
      return {reinterpret_cast<const TokenId*>(cells_ + 1 + (word_bytes() + 3) / 4), cells_[0] >> 16};
    }
    // Whether this is the entry of `text`, which has at most kPaddingBytes.
    bool is_for_short(std::string_view text) const {
      const auto same = [&](size_t at) {
        return top_bits(load_unaligned<ByteVector>(word() + at) ==
                        load_unaligned<ByteVector>(text.data() + at))
               << at;
      };
      const uint64_t different = ~uint64_t{same(0) | same(16)};
      const size_t agreeing = std::min<size_t>(__builtin_ctzll(different), text.size());
      return ((agreeing ^ text.size()) | (word_bytes() ^ text.size())) == 0;
    }
    void prefetch() const {
      __builtin_prefetch(cells_);
      __builtin_prefetch(cells_ + 8);
    }

   private:
    const uint32_t* cells_;
  };

  // Takes at most `bytes`, rounded down to a power of two, as it fills.
  explicit WordCache(size_t bytes);

  // Of the length and the first and last eight bytes.
  static uint64_t hash(std::string_view word) {
    const size_t taken = std::min<size_t>(word.size(), 8);
    const uint64_t mask = ~uint64_t{0} >> (64 - 8 * taken);
    return mix_words(load_unaligned<uint64_t>(word.data()) & mask,
                     (load_unaligned<uint64_t>(word.data() + word.size() - taken) & mask) + word.size());
  }
  void prefetch(uint64_t hash) const { __builtin_prefetch(&slots_[hash >> shift_]); }
  // The entry that most likely is the word's. It may be that of another word, or of none.
  Entry guess(uint64_t hash) const { return entry_of(slots_[hash >> shift_], hash); }
  // The word's entry, or one with no word.
  Entry find(std::string_view word, uint64_t hash) const;
  // Does nothing if the word is too long or there is no room. Entries stay where they are.
  void add(std::string_view word, uint64_t hash, std::span<const TokenId> tokens);
  // Starts afresh if an entry was turned away, which also lets the cache follow a change of language.
  void clear_if_full();

 private:
  static constexpr uint32_t kOffsetMask = (1U << 22) - 1;
  static constexpr size_t kProbes = 8;

  Entry entry_of(uint32_t slot, uint64_t hash) const {
    const uint32_t offset = slot ^ (static_cast<uint32_t>(hash) & ~kOffsetMask);
    return Entry(&cells_[offset <= kOffsetMask ? offset : 0]);
  }

  ZeroedArray<uint32_t> slots_;  // some bits of the hash, then the entry's offset; or zero
  ZeroedArray<uint32_t> cells_;  // the first is the entry with no word
  int shift_;
  size_t used_cells_ = 1;
  bool full_ = false;
};

}  // namespace keel::bpe
