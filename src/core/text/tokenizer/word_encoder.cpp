#include "core/text/tokenizer/word_encoder.h"

namespace keel::bpe {
namespace {

// So many tokens are copied for each word, whatever its count.
constexpr size_t kCopiedTokens = WordCache::kPaddingBytes / sizeof(TokenId);

}  // namespace

WordEncoder::WordEncoder(const BpeModel& model, size_t cache_bytes)
    : model_(&model),
      cache_(cache_bytes),
      merger_(model.merges),
      waiting_text_(kBatchWords * WordCache::kMaxWordBytes + WordCache::kPaddingBytes, '\0') {}

void WordEncoder::add(std::string_view text, Splitter splitter, std::vector<TokenId>& ids) {
  if (splitter == Splitter::kNone) {
    if (!text.empty()) add_word(text, ids);
    return;
  }
  WordCuts cuts;
  while (!text.empty()) {
    const size_t words = cut_words(splitter, text, cuts);
    size_t padded = words;
    while (padded > 0 && cuts[padded] + WordCache::kPaddingBytes > text.size()) --padded;
    if (padded > 0) {
      flush(ids);
      encode_batch(text.data(), std::span(cuts).first(padded + 1), ids);
    }
    for (size_t word = padded; word < words; ++word) {
      add_word(text.substr(cuts[word], cuts[word + 1] - cuts[word]), ids);
    }
    text.remove_prefix(cuts[words]);
  }
}

void WordEncoder::add_word(std::string_view word, std::vector<TokenId>& ids) {
  if (word.size() > WordCache::kMaxWordBytes) {
    flush(ids);
    merge(word, ids);
    return;
  }
  const size_t start = waiting_cuts_[waiting_words_];
  word.copy(&waiting_text_[start], word.size());
  waiting_cuts_[++waiting_words_] = start + word.size();
  if (waiting_words_ == kBatchWords) flush(ids);
}

void WordEncoder::flush(std::vector<TokenId>& ids) {
  if (waiting_words_ == 0) return;
  encode_batch(waiting_text_.data(), std::span(waiting_cuts_).first(std::exchange(waiting_words_, 0) + 1),
               ids);
}

// Three passes, so that the words of a batch wait for memory together.
void WordEncoder::encode_batch(const char* text, std::span<const size_t> cuts, std::vector<TokenId>& ids) {
  cache_.clear_if_full();
  const size_t words = cuts.size() - 1;
  const auto word_at = [=](size_t index) {
    return std::string_view(text + cuts[index], cuts[index + 1] - cuts[index]);
  };
  std::array<uint64_t, kBatchWords> hashes;
  for (size_t index = 0; index < words; ++index) {
    hashes[index] = WordCache::hash(word_at(index));
    cache_.prefetch(hashes[index]);
  }
  std::array<WordCache::Entry, kBatchWords> guesses;
  for (size_t index = 0; index < words; ++index) {
    guesses[index] = cache_.guess(hashes[index]);
    guesses[index].prefetch();
  }
  std::array<TokenId, kBatchWords * kCopiedTokens> gathered;
  TokenId* end = gathered.data();
  const auto hand_over = [&] { ids.insert(ids.end(), gathered.data(), std::exchange(end, gathered.data())); };
  for (size_t index = 0; index < words; ++index) {
    const std::string_view word = word_at(index);
    std::span<const TokenId> tokens = guesses[index].tokens();
    if (!guesses[index].is_for_short(word)) [[unlikely]] {
      if (word.size() > WordCache::kMaxWordBytes) {
        hand_over();
        merge(word, ids);
        continue;
      }
      tokens = find_or_merge(word, hashes[index]);
    }
    if (tokens.size() > kCopiedTokens) [[unlikely]] {
      hand_over();
      ids.insert(ids.end(), tokens.begin(), tokens.end());
    } else {
      std::memcpy(end, tokens.data(), kCopiedTokens * sizeof(TokenId));
      end += tokens.size();
    }
  }
  hand_over();
}

// At least kCopiedTokens can be read from the result.
std::span<const TokenId> WordEncoder::find_or_merge(std::string_view word, uint64_t hash) {
  if (const WordCache::Entry entry = cache_.find(word, hash); entry.word_bytes() != 0) return entry.tokens();
  const int64_t unencodable_before = unencodable_bytes_;
  word_tokens_.clear();
  merge(word, word_tokens_);
  // A word that loses bytes is counted each time.
  if (unencodable_bytes_ == unencodable_before) cache_.add(word, hash, word_tokens_);
  const size_t count = word_tokens_.size();
  word_tokens_.resize(count + kCopiedTokens);
  return std::span(word_tokens_).first(count);
}

void WordEncoder::merge(std::string_view word, std::vector<TokenId>& ids) {
  if (model_->ignore_merges && word.size() <= model_->vocabulary.longest_bytes()) {
    model_->respell(word, respelled_);
    if (const TokenId id = model_->vocabulary.find(respelled_); id != kNoToken) {
      ids.push_back(id);
      return;
    }
  }
  SymbolReader reader(*model_, word);
  reader.read(symbols_);
  if (word.size() <= Merger::kShortSymbols && symbols_.size() <= Merger::kShortSymbols) {
    ids.insert(ids.end(), symbols_.data(), symbols_.data() + merger_.merge_short(symbols_, symbols_.data()));
  } else {
    merger_.start_word();
    do {
      merger_.extend_word(symbols_, ids);
    } while (reader.read(symbols_));
  }
  unencodable_bytes_ += reader.unencodable_bytes();
}

}  // namespace keel::bpe
