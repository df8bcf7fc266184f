#include "engine/infer/scorer.h"

#include <numeric>

namespace keel {

Sequence unlabelled_sequence(std::span<const TokenId> ids, int64_t first_position) {
  Sequence sequence{{ids.begin(), ids.end()},
                    std::vector(ids.size(), kNoLabel),
                    std::vector<int32_t>(ids.size()),
                    std::ssize(ids)};
  std::iota(sequence.position_ids.begin(), sequence.position_ids.end(), first_position);
  return sequence;
}

Scorer::Scorer(const Model& model, DocumentSet set, int64_t seq_len, int64_t batch_tokens)
    : model_(model), set_(std::move(set)), seq_len_(seq_len), batch_tokens_(batch_tokens) {}

bool Scorer::find_text() {
  while (next_input_ + 1 >= std::ssize(document_)) {
    if (shard_ && next_document_ < shard_->documents()) {
      document_ = shard_->document(next_document_++);
      next_input_ = 0;
    } else if (next_shard_ < set_.shards.size()) {
      shard_ = Shard::open(set_.shards[next_shard_++]);
      next_document_ = 0;
    } else {
      return false;
    }
  }
  return true;
}

Score Scorer::next() {
  Score score;
  std::vector<Sequence> windows;
  while (find_text()) {
    const int64_t inputs = std::min(seq_len_, std::ssize(document_) - 1 - next_input_);
    if (!windows.empty() && score.labels + inputs > batch_tokens_) break;
    const auto ids = std::span(document_).subspan(next_input_, inputs + 1);
    windows.push_back(unlabelled_sequence(ids.first(inputs)));
    windows.back().labels.assign(ids.begin() + 1, ids.end());
    next_input_ += inputs;
    score.labels += inputs;
  }
  if (!windows.empty())
    score.loss_sum = model_.score(pack_micro_batch(windows, model_.spec(), model_.device())).item<double>();
  return score;
}

}  // namespace keel
