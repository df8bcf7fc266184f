#include "text/tokenizer/word_encoder.h"

namespace keel::bpe {
namespace {

// So many tokens are copied for each word, whatever its count.
constexpr size_t kCopiedTokens = WordCache::kPaddingBytes / sizeof(TokenId);

// A byte-level character, or the metaspace for a space, can fall back on several byte tokens.
constexpr size_t kMostTokensOfAByte = 4;

}  // namespace

WordEncoder::WordEncoder(const BpeModel& model, size_t cache_bytes)
    : model_(&model), cache_(cache_bytes), merger_(model.merges) {
  new_tokens_.reserve(kMostTokensOfAByte * kBatchBytes + kCopiedTokens);
}

void WordEncoder::add(std::string_view text, Splitter splitter, std::vector<TokenId>& ids) {
  while (!text.empty()) {
    if (words_ + kLeastCuts > kBatchWords) flush(ids);
    const size_t used = cuts_[words_];
    const std::span<size_t> room = std::span(cuts_).subspan(words_ + 1);
    const std::span<size_t> ends = room.first(cut_words(splitter, text, used, room));
    const auto fitting = std::ranges::upper_bound(ends, kBatchBytes) - ends.begin();
    const size_t bytes = ends[std::max<ptrdiff_t>(fitting, 1) - 1] - used;
    if (fitting > 0) {
      text.copy(&text_[used], bytes);
      words_ += fitting;
    } else {
      flush(ids);
      merge_alone(text.substr(0, bytes), ids);
    }
    text.remove_prefix(bytes);
  }
}

void WordEncoder::flush(std::vector<TokenId>& ids) {
  const size_t words = std::exchange(words_, 0);
  if (words == 0) return;
  cache_.clear_if_full();
  new_tokens_.clear();
  for (auto missed = std::span(missed_).first(look_up(words)); !missed.empty();) {
    const size_t count = std::min(missed.size(), short_words_.size());
    merge_missed(missed.first(count));
    missed = missed.subspan(count);
  }
  new_tokens_.resize(new_tokens_.size() + kCopiedTokens);
  gather(words, ids);
}

size_t WordEncoder::look_up(size_t words) {
  for (size_t index = 0; index < words; ++index) {
    const uint64_t hash = WordCache::hash(word(index));
    cache_.prefetch(hash);
    hashes_[index] = hash;
  }
  for (size_t index = 0; index < words; ++index) {
    guesses_[index] = cache_.guess(hashes_[index]);
    guesses_[index].prefetch();
  }
  size_t doubtful = 0;
  for (size_t index = 0; index < words; ++index) {
    const WordCache::Entry entry = guesses_[index];
    const bool found = entry.is_for_short(word(index));
    tokens_[index] = entry.tokens();
    missed_[doubtful] = index;
    doubtful += static_cast<size_t>(!found);
  }
  size_t missed = 0;
  for (const uint32_t index : std::span(missed_).first(doubtful)) {
    const WordCache::Entry entry = cache_.find(word(index), hashes_[index]);
    tokens_[index] = entry.tokens();
    if (entry.word_bytes() == 0) missed_[missed++] = index;
  }
  return missed;
}

void WordEncoder::merge_missed(std::span<const uint32_t> missed) {
  std::array<uint32_t, ShortWord::kMostSideBySide> short_indices;
  size_t count = 0;
  for (const uint32_t index : missed) {
    const std::string_view text = word(index);
    const TokenId* start = new_tokens_.data() + new_tokens_.size();
    const int64_t unencodable_before = unencodable_bytes_;
    if (const TokenId token = whole_token(text); token != kNoToken) {
      new_tokens_.push_back(token);
    } else if (const size_t symbols = model_->plain_symbols(text, short_words_[count].symbols())) {
      short_words_[count].set_symbol_count(symbols);
      short_indices[count++] = index;
      continue;
    } else {
      merge_alone(text, new_tokens_);
    }
    // A word that loses bytes must be counted each time.
    settle(index, start, unencodable_bytes_ == unencodable_before);
  }
  ShortWord::merge(model_->merges, std::span(short_words_).first(count));
  for (size_t at = 0; at < count; ++at) {
    const TokenId* start = new_tokens_.data() + new_tokens_.size();
    for (uint64_t starts = short_words_[at].token_starts(); starts != 0; starts &= starts - 1) {
      new_tokens_.push_back(short_words_[at].token_at(std::countr_zero(starts)));
    }
    settle(short_indices[at], start, true);
  }
}

void WordEncoder::settle(size_t index, const TokenId* tokens, bool cached) {
  tokens_[index] = {tokens, new_tokens_.data() + new_tokens_.size()};
  if (cached) cache_.add(word(index), hashes_[index], tokens_[index]);
}

TokenId WordEncoder::whole_token(std::string_view text) {
  if (!model_->ignore_merges || text.size() > model_->vocabulary.longest_bytes()) return kNoToken;
  model_->respell(text, respelled_);
  return model_->vocabulary.find(respelled_);
}

void WordEncoder::merge_alone(std::string_view text, std::vector<TokenId>& ids) {
  if (const TokenId token = whole_token(text); token != kNoToken) {
    ids.push_back(token);
    return;
  }
  SymbolReader reader(*model_, text);
  merger_.start_word();
  while (reader.read(symbols_)) merger_.extend_word(symbols_, ids);
  unencodable_bytes_ += reader.unencodable_bytes();
}

void WordEncoder::gather(size_t words, std::vector<TokenId>& ids) const {
  std::array<TokenId, kBatchWords * kCopiedTokens> gathered;
  TokenId* end = gathered.data();
  for (const std::span<const TokenId> tokens : std::span(tokens_).first(words)) {
    if (tokens.size() > kCopiedTokens) [[unlikely]] {
      ids.insert(ids.end(), gathered.data(), std::exchange(end, gathered.data()));
      ids.insert(ids.end(), tokens.begin(), tokens.end());
    } else {
      std::memcpy(end, tokens.data(), kCopiedTokens * sizeof(TokenId));
      end += tokens.size();
    }
  }
  ids.insert(ids.end(), gathered.data(), end);
}

}  // namespace keel::bpe
