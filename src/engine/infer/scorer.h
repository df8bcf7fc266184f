// Scores every token of some documents but their first, in windows with no other context.
#pragma once

#include <optional>

#include "core/data/prepared_data.h"
#include "core/data/shard.h"
#include "engine/model/pipeline.h"

namespace keel {

struct Score {
  double loss_sum = 0;
  int64_t labels = 0;
};

class Scorer {
 public:
  // A window has `seq_len` inputs, and a batch is `batch_tokens`, or one window if that is more.
  Scorer(Model& model, DocumentSet set, int64_t seq_len, int64_t batch_tokens);

  // Scores a batch for each rank of the data and pipeline axes. All ranks get the sum, which has no labels
  // once all is scored.
  Score next();

 private:
  // Moves on to a document with something left to score, if there is one.
  bool find_text();
  // Empty at the end. Adds its labels to `labels`.
  std::vector<Sequence> next_batch(int64_t& labels);

  Model& model_;
  DocumentSet set_;
  int64_t seq_len_;
  int64_t batch_tokens_;
  size_t next_shard_ = 0;
  std::optional<Shard> shard_;
  int64_t next_document_ = 0;
  std::vector<TokenId> document_;
  int64_t next_input_ = 0;
};

// Tokens that follow `first_position` others, with no labels.
Sequence unlabelled_sequence(std::span<const TokenId> ids, int64_t first_position = 0);

}  // namespace keel
