#include "text/tokenizer/merger.h"

#include <map>
#include <numeric>
#include <random>

#include "support/helpers.h"

namespace keel::bpe {
namespace {

using Ids = std::vector<TokenId>;

// The definition, in quadratic time.
Ids merge_plainly(const std::vector<Merge>& merges, Ids ids) {
  std::map<std::pair<TokenId, TokenId>, size_t> ranks;
  for (size_t rank = 0; rank < merges.size(); ++rank) ranks[{merges[rank].left, merges[rank].right}] = rank;
  while (true) {
    std::pair<size_t, size_t> best = {merges.size(), 0};
    for (size_t at = 0; at + 1 < ids.size(); ++at) {
      if (const auto rank = ranks.find({ids[at], ids[at + 1]}); rank != ranks.end())
        best = std::min(best, {rank->second, at});
    }
    if (best.first == merges.size()) return ids;
    ids[best.second] = merges[best.first].joined;
    ids.erase(ids.begin() + static_cast<ptrdiff_t>(best.second) + 1);
  }
}

Ids merge_in_parts(const std::vector<Merge>& merges, std::span<const TokenId> symbols, size_t part) {
  const MergeTable table(merges);
  Merger merger(table);
  merger.start_word();
  Ids ids;
  for (size_t at = 0; at < symbols.size(); at += part) {
    merger.extend_word(symbols.subspan(at, std::min(part, symbols.size() - at)), ids);
  }
  return ids;
}

// Each symbol joins the next, and the last two first: how the word starts depends on where it ends.
std::vector<Merge> dominoes(TokenId count) {
  std::vector<Merge> merges;
  for (TokenId left = count - 2; left >= 0; --left) merges.push_back({left, left + 1, count + left});
  return merges;
}

Ids counting(TokenId count) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

TEST(Merger, FollowsTheDefinitionWhateverTheOrderOfTheMerges) {
  std::mt19937 random(1);
  for (int round = 0; round < 400; ++round) {
    const auto below = [&](size_t limit) { return static_cast<TokenId>(random() % limit); };
    const TokenId letters = 1 + below(3);
    std::vector<Merge> merges;
    for (TokenId id = letters, end = letters + below(40); id < end; ++id)
      merges.push_back({below(id), below(id), id});
    if (round % 2 == 0) std::ranges::shuffle(merges, random);
    Ids symbols(below(round % 3 == 0 ? 250 : 64));
    for (TokenId& symbol : symbols) symbol = below(letters);
    const Ids expected = merge_plainly(merges, symbols);
    ASSERT_EQ(merge_in_parts(merges, symbols, 1 + below(300)), expected);
  }
}

TEST(Merger, RevisesTokensFarBack) {
  for (const TokenId count : {300, 301}) {
    EXPECT_EQ(merge_in_parts(dominoes(count), counting(count), 77),
              merge_plainly(dominoes(count), counting(count)));
  }
}

TEST(Merger, MakesTokensLongerThanItsWindow) {
  std::vector<Merge> doublings;
  for (TokenId id = 0; id < 10; ++id) doublings.push_back({id, id, id + 1});
  EXPECT_EQ(merge_in_parts(doublings, Ids(2 * 1024 + 256 + 1, 0), 100), (Ids{10, 10, 8, 0}));
}

TEST(Merger, ForgetsTheStartOfAVeryLongWordWithoutHarm) {
  Ids expected(300'000, 1);
  expected.push_back(0);
  EXPECT_EQ(merge_in_parts({{0, 0, 1}}, Ids(600'001, 0), 4095), expected);
}

TEST(Merger, RefusesToReviseWhatItForgot) {
  EXPECT_THAT(refusal([] { merge_in_parts(dominoes(300'001), counting(300'001), 300'000); }),
              testing::HasSubstr("more than 65536 tokens later"));
}

}  // namespace
}  // namespace keel::bpe
