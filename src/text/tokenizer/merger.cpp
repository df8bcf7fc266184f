#include "text/tokenizer/merger.h"

#include <functional>

#include "base/error.h"
#include "text/tokenizer/short_words.h"

namespace keel::bpe {
namespace {

constexpr uint32_t kNoRank = MergeTable::kNoRank;
constexpr size_t kRememberedTokens = size_t{1} << 16;

constexpr size_t kShortSymbols = ShortWord::kMaxSymbols;

}  // namespace

void Merger::start_word() {
  symbols_.clear();
  starts_.clear();
  merged_symbols_ = 0;
  forgot_ = false;
}

// A row of tokens is the encoding of its symbols exactly when each two neighbours are the encoding of theirs:
// the first merge across a border would also happen with those two alone. So the last few tokens are merged
// again with some new symbols, and if the first of them comes out unchanged, all before it stand.
void Merger::extend_word(std::span<const TokenId> symbols, std::vector<TokenId>& ids) {
  forget_distant_symbols();
  symbols_.insert(symbols_.end(), symbols.begin(), symbols.end());
  while (merged_symbols_ < symbols_.size()) {
    size_t redone = 2;
    while (!try_extend(std::min(redone, starts_.size()), ids)) redone *= 2;
  }
}

bool Merger::try_extend(size_t redone, std::vector<TokenId>& ids) {
  const size_t kept = starts_.size() - redone;
  const size_t begin = redone == 0 ? 0 : starts_[kept];
  const size_t old_symbols = merged_symbols_ - begin;
  const size_t wanted = old_symbols <= kShortSymbols / 2 ? kShortSymbols : 8 * old_symbols;
  const size_t count = std::min(wanted, symbols_.size() - begin);
  merge_window(std::span(symbols_).subspan(begin, count));
  if (kept > 0 || forgot_) {
    const size_t old_end = redone > 1 ? starts_[kept + 1] : merged_symbols_;
    const size_t new_end = begin + (window_starts_.size() > 1 ? window_starts_[1] : count);
    if (new_end != old_end) {
      if (kept > 0) return false;
      refuse(
          "the merges of tokenizer.json make a token depend on text more than {} tokens later in one word; "
          "break the word with spaces",
          kRememberedTokens);
    }
  }
  ids.resize(ids.size() - redone);
  ids.insert(ids.end(), window_tokens_.begin(), window_tokens_.end());
  starts_.resize(kept);
  for (const uint32_t start : window_starts_) starts_.push_back(begin + start);
  merged_symbols_ = begin + count;
  return true;
}

void Merger::forget_distant_symbols() {
  if (starts_.size() < 2 * kRememberedTokens) return;
  starts_.erase(starts_.begin(), starts_.end() - kRememberedTokens);
  const uint32_t dropped = starts_.front();
  for (uint32_t& start : starts_) start -= dropped;
  symbols_.erase(symbols_.begin(), symbols_.begin() + dropped);
  merged_symbols_ -= dropped;
  forgot_ = true;
}

void Merger::merge_window(std::span<const TokenId> symbols) {
  window_starts_.clear();
  window_tokens_.resize(symbols.size());
  if (symbols.size() > kShortSymbols) {
    merge_with_heap(symbols);
  } else {
    ShortWord word;
    std::ranges::copy(symbols, word.symbols().begin());
    word.set_symbol_count(symbols.size());
    ShortWord::merge(*table_, {&word, 1});
    for (uint64_t starts = word.token_starts(); starts != 0; starts &= starts - 1) {
      window_tokens_[window_starts_.size()] = word.token_at(std::countr_zero(starts));
      window_starts_.push_back(std::countr_zero(starts));
    }
  }
  window_tokens_.resize(window_starts_.size());
}

void Merger::merge_with_heap(std::span<const TokenId> symbols) {
  const auto count = static_cast<uint32_t>(symbols.size());
  std::vector<TokenId>& ids = window_tokens_;
  ids.assign(symbols.begin(), symbols.end());
  ids.push_back(MergeTable::kEdge);
  previous_.resize(count + 1);
  next_.resize(count);
  const auto rank_at = [&](uint32_t place) {
    return table_->rank(table_->search(ids[place], ids[next_[place]]));
  };
  const auto offer = [&](uint32_t place) {
    const uint64_t rank = rank_at(place);
    if (rank == kNoRank) return;
    heap_.push_back(rank << 32 | place);
    std::ranges::push_heap(heap_, std::greater());
  };
  for (uint32_t place = 0; place < count; ++place) {
    previous_[place + 1] = place;
    next_[place] = place + 1;
    offer(place);
  }
  while (!heap_.empty()) {
    std::ranges::pop_heap(heap_, std::greater());
    const auto rank = static_cast<uint32_t>(heap_.back() >> 32);
    const auto place = static_cast<uint32_t>(heap_.back());
    heap_.pop_back();
    if (ids[place] == MergeTable::kEdge || rank_at(place) != rank) continue;
    ids[place] = table_->joined(rank);
    ids[next_[place]] = MergeTable::kEdge;
    next_[place] = next_[next_[place]];
    previous_[next_[place]] = place;
    if (place > 0) offer(previous_[place]);
    offer(place);
  }
  for (uint32_t place = 0; place < count; place = next_[place]) {
    ids[window_starts_.size()] = ids[place];
    window_starts_.push_back(place);
  }
}

}  // namespace keel::bpe
