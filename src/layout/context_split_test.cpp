#include "layout/context_split.h"

#include <numeric>
#include <random>

#include "base/units.h"
#include "support/helpers.h"

namespace keel {
namespace {

// The pairs of a query and a key of the busiest rank, over the mean.
double imbalance(const std::vector<int64_t>& offsets, int64_t ranks, int64_t window) {
  const ContextSplit split(offsets, ranks, ceil_div(offsets.back(), ranks));
  std::vector<double> work(ranks);
  for (int64_t rank = 0; rank < ranks; ++rank) {
    for (const int64_t token : split.tokens_of(rank)) {
      const int64_t seen = token + 1 - *(std::ranges::upper_bound(offsets, token) - 1);
      work[rank] += static_cast<double>(window > 0 ? std::min(seen, window) : seen);
    }
  }
  return std::ranges::max(work) * static_cast<double>(ranks) / std::reduce(work.begin(), work.end());
}

TEST(ContextSplit, GivesTheRanksEvenWork) {
  for (const int64_t ranks : {2, 3, 8, 64}) {
    EXPECT_LT(imbalance({0, 131071}, ranks, 0), 1.001);
    EXPECT_LT(imbalance({0, 131071}, ranks, 1024), 1.01);
    EXPECT_LT(imbalance({0, 90000, 90007, 90100, 101000, 131071}, ranks, 0), 1.01);
    EXPECT_LT(imbalance({0, 90000, 90007, 90100, 101000, 131071}, ranks, 1024), 1.03);
    // The worst case is a document of twice the window.
    EXPECT_LT(imbalance({0, 8192}, ranks, 4096), 1.34);
  }
}

TEST(ContextSplit, SendsNextToNothingOfShortDocumentsOrUnderAWindow) {
  const auto from_others = [](const std::vector<int64_t>& offsets, int64_t window) {
    const std::vector<int64_t> counts = ContextSplit(offsets, 4, 4000).routes(2, window).received_counts;
    return counts[0] + counts[1] + counts[3];
  };
  std::vector<int64_t> offsets;
  for (int64_t offset = 0; offset < 16000; offset += 150) offsets.push_back(offset);
  EXPECT_LT(from_others(offsets, 0), 150);
  EXPECT_EQ(from_others({0, 16000}, 100), 2 * 99);
}

TEST(ContextSplit, EachTokenHasOneRowAndGetsTheKeysThatItSees) {
  std::mt19937 random(1);
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<int64_t> offsets = {0};
    for (int64_t i = up_to(12); i > 1; --i)
      offsets.push_back(offsets.back() + up_to(up_to(2) == 1 ? 4 : 200));
    const int64_t ranks = up_to(7);
    const int64_t window = up_to(2) == 1 ? 0 : up_to(60);
    const int64_t rows = round_up(std::max<int64_t>(ceil_div(offsets.back(), ranks), 1), up_to(3));
    const ContextSplit split(offsets, ranks, rows);
    const std::vector<int64_t> rows_of_tokens = split.rows_of_tokens();
    const std::vector<int64_t> positions = split.positions();
    ASSERT_EQ(std::ssize(rows_of_tokens), ranks * rows);

    std::vector<std::vector<int64_t>> received(ranks);
    for (int64_t rank = 0; rank < ranks; ++rank) {
      const std::vector<int64_t> tokens = split.tokens_of(rank);
      ASSERT_EQ(std::ssize(tokens), rows);
      for (int64_t row = 0; row < rows; ++row) ASSERT_EQ(rows_of_tokens[tokens[row]], rank * rows + row);
      const ContextSplit::Routes routes = split.routes(rank, window);
      auto next = routes.sent_rows.begin();
      for (int64_t to = 0; to < ranks; ++to) {
        ASSERT_EQ(routes.sent_counts[to], split.routes(to, window).received_counts[rank]);
        for (int64_t i = 0; i < routes.sent_counts[to]; ++i) received[to].push_back(tokens[*next++]);
      }
    }
    for (int64_t rank = 0; rank < ranks; ++rank) {
      const std::vector<int64_t> tokens = split.tokens_of(rank);
      const ContextSplit::Routes routes = split.routes(rank, window);
      ASSERT_EQ(routes.query_offsets.back(), rows);
      for (size_t i = 1; i < routes.query_offsets.size(); ++i) {
        for (int64_t row = routes.query_offsets[i - 1]; row < routes.query_offsets[i]; ++row) {
          const int64_t token = tokens[row];
          if (token >= offsets.back()) continue;
          const int64_t position = token - *(std::ranges::upper_bound(offsets, token) - 1);
          ASSERT_EQ(positions[token], position);
          const int64_t own_key = routes.key_offsets[i] - (routes.query_offsets[i] - row);
          const int64_t reach = window > 0 ? window - 1 : INT64_MAX;
          const int64_t seen = std::min(own_key - routes.key_offsets[i - 1], reach);
          ASSERT_EQ(seen, std::min(position, reach));
          for (int64_t back = 0; back <= seen; ++back)
            ASSERT_EQ(received[rank][routes.received_rows[own_key - back]], token - back);
        }
      }
    }
  }
}

}  // namespace
}  // namespace keel
