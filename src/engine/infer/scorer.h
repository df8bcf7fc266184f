// Scores the labels of some documents, in windows with no other context. In text, every token but the first
// is one; in a dialogue, the assistant's are.
#pragma once

#include <optional>

#include "data/prepared_data.h"
#include "data/shard.h"
#include "engine/model/pipeline.h"
#include "run/results.h"

namespace keel {

class Scorer {
 public:
  // A window has `seq_len` inputs, and a batch is `batch_tokens`, or one window if that is more.
  Scorer(Model& model, DocumentSet set, int64_t seq_len, int64_t batch_tokens);

  // Scores a batch for each rank of the data and pipeline axes. All ranks get the sum, which has no labels
  // once all is scored.
  Score next();
  // The same with each window's own score, for a model that one rank holds whole. Empty at the end.
  std::vector<WindowScore> next_by_window();

 private:
  // Moves on to the next window that has a label, if there is one.
  bool find_window();
  // Empty at the end. Adds each window to `scores`, with no loss yet.
  std::vector<Sequence> next_batch(int64_t most_inputs, std::vector<WindowScore>& scores);
  // Over all ranks.
  double sum_losses(const std::vector<std::vector<Sequence>>& batches);

  Model& model_;
  DocumentSet set_;
  int64_t seq_len_;
  int64_t batch_tokens_;
  size_t next_shard_ = 0;
  std::optional<Shard> shard_;
  int64_t next_document_ = 0;
  int64_t documents_read_ = 0;
  std::vector<TokenId> document_;
  std::vector<TokenId> labels_;
  int64_t next_input_ = 0;
};

// Tokens that follow `first_position` others, with no labels.
Sequence unlabelled_sequence(std::span<const TokenId> ids, int64_t first_position = 0);

}  // namespace keel
