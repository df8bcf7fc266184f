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

Scorer::Scorer(Model& model, DocumentSet set, int64_t seq_len, int64_t batch_tokens)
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

std::vector<Sequence> Scorer::next_batch(int64_t& labels) {
  const int64_t most_labels = labels + batch_tokens_;
  std::vector<Sequence> windows;
  while (find_text()) {
    const int64_t inputs = std::min(seq_len_, std::ssize(document_) - 1 - next_input_);
    if (!windows.empty() && labels + inputs > most_labels) break;
    const auto ids = std::span(document_).subspan(next_input_, inputs + 1);
    windows.push_back(unlabelled_sequence(ids.first(inputs)));
    windows.back().labels.assign(ids.begin() + 1, ids.end());
    next_input_ += inputs;
    labels += inputs;
  }
  return windows;
}

Score Scorer::next() {
  const Groups& groups = model_.groups();
  Score score;
  std::vector<std::vector<Sequence>> batches;
  while (std::ssize(batches) < groups.pipeline.size() && find_text()) {
    for (int64_t rank = 0; rank < groups.data.size(); ++rank) {
      std::vector<Sequence> batch = next_batch(score.labels);
      if (rank == groups.data.index()) batches.push_back(std::move(batch));
    }
  }
  if (batches.empty()) return score;

  std::vector<Feed> feeds;
  for (const std::vector<Sequence>& batch : batches) feeds.push_back({batch});
  const Tensor loss_sum = run_pipeline(
      model_, make_schedule(groups.mesh, std::ssize(feeds), false)[groups.pipeline.index()], feeds, false);
  groups.pipeline.all_reduce({loss_sum}).wait();
  groups.data.all_reduce({loss_sum}).wait();
  score.loss_sum = loss_sum.item<double>();
  return score;
}

}  // namespace keel
