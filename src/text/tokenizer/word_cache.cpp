#include "text/tokenizer/word_cache.h"

namespace keel::bpe {
namespace {

size_t total_cells(size_t bytes) {
  return std::bit_floor(std::clamp<size_t>(bytes, 4096, WordCache::kMaxBytes)) / sizeof(uint32_t);
}

}  // namespace

WordCache::WordCache(size_t bytes)
    : slots_(total_cells(bytes) / 4),
      cells_(total_cells(bytes) - slots_.size()),
      shift_(64 - std::countr_zero(slots_.size())) {}

WordCache::Entry WordCache::find(std::string_view word, uint64_t hash) const {
  for (size_t probe = 0; probe < kProbes; ++probe) {
    const uint32_t slot = slots_[(hash >> shift_) ^ probe];
    if (slot == 0) break;
    const Entry entry = entry_of(slot, hash);
    if (std::string_view(entry.word(), entry.word_bytes()) == word) return entry;
  }
  return Entry(cells_.data());
}

void WordCache::add(std::string_view word, uint64_t hash, std::span<const TokenId> tokens) {
  if (word.size() > kMaxWordBytes) return;
  const size_t word_cells = (word.size() + 3) / 4;
  const size_t cells = 1 + word_cells + tokens.size();
  if (used_cells_ + cells + kPaddingBytes / 4 > cells_.size()) {
    full_ = true;
    return;
  }
  size_t probe = 0;
  while (probe + 1 < kProbes && slots_[(hash >> shift_) ^ probe] != 0) ++probe;
  slots_[(hash >> shift_) ^ probe] = (static_cast<uint32_t>(hash) & ~kOffsetMask) | used_cells_;
  uint32_t* entry = &cells_[used_cells_];
  entry[0] = word.size() | tokens.size() << 16;
  std::memcpy(entry + 1, word.data(), word.size());
  std::ranges::copy(tokens, entry + 1 + word_cells);
  used_cells_ += cells;
}

void WordCache::clear_if_full() {
  if (!full_) return;
  std::fill_n(slots_.data(), slots_.size(), 0);
  used_cells_ = 1;
  full_ = false;
}

}  // namespace keel::bpe
