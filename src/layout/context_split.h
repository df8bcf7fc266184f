// How the context ranks share out a micro-batch's tokens.
//
// A long document is cut into two chunks for each rank, which gets an early one and the matching late one. So
// all ranks have the same work under the causal mask, however the documents are packed. Short documents are
// not worth their messages: they are lined up, and each rank gets one run of them.
#pragma once

#include <span>
#include <vector>

#include "base/range.h"

namespace keel {

// A document is short if a rank's share of the tokens holds this many of it.
inline constexpr int64_t kShortDocumentsInShare = 16;

class ContextSplit {
 public:
  // What one rank exchanges so that its tokens have the earlier ones that they see.
  struct Routes {
    std::vector<int64_t> sent_rows;  // for one rank after another; a row may go to each twice
    std::vector<int64_t> sent_counts, received_counts;  // by rank
    std::vector<int64_t> received_rows;                 // for each key
    // Each run of this rank's rows is a segment, whose keys end with those rows.
    std::vector<int64_t> query_offsets = {0}, key_offsets = {0};
  };

  // `offsets` has where each document starts, and where the last ends. Each rank gets `rows` tokens, which is
  // at least its even share. Those that fill it up are a document of their own, numbered after all others.
  ContextSplit(std::span<const int64_t> offsets, int64_t ranks, int64_t rows);

  // The token in each of its rows.
  std::vector<int64_t> tokens_of(int64_t rank) const;
  // For each token, its row among those of all ranks, and how far it is from its document's start.
  std::vector<int64_t> rows_of_tokens() const;
  std::vector<int64_t> positions() const;
  // A token sees `window` positions, its own included, or with 0 all.
  Routes routes(int64_t rank, int64_t window) const;

 private:
  struct Run {
    Range tokens;
    int64_t document_start;
    int64_t rank;
    int64_t first_row;
  };

  void deal(int64_t count, int64_t document_start, int64_t rank);

  int64_t rows_;
  std::vector<int64_t> dealt_;  // by rank
  std::vector<Run> runs_;       // in the order of the tokens
};

}  // namespace keel
