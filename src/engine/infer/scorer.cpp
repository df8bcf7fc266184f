#include "engine/infer/scorer.h"

#include <algorithm>
#include <numeric>

#include "layout/memory_ledger.h"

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

bool Scorer::find_window() {
  while (true) {
    const auto label =
        std::find_if(labels_.begin() + next_input_, labels_.end(), [](TokenId id) { return id != kNoLabel; });
    if (label != labels_.end()) {
      next_input_ = (label - labels_.begin()) / seq_len_ * seq_len_;
      return true;
    }
    if (shard_ && next_document_ < shard_->documents()) {
      document_ = shard_->document(next_document_);
      labels_ = shard_->labels(next_document_++);
      ++documents_read_;
      next_input_ = 0;
    } else if (next_shard_ < set_.shards.size()) {
      shard_ = Shard::open(set_.shards[next_shard_++]);
      next_document_ = 0;
    } else {
      return false;
    }
  }
}

std::vector<Sequence> Scorer::next_batch(int64_t most_inputs, std::vector<WindowScore>& scores) {
  std::vector<Sequence> windows;
  while (find_window()) {
    const int64_t inputs = std::min(seq_len_, std::ssize(document_) - 1 - next_input_);
    if (!windows.empty() && inputs > most_inputs) break;
    Sequence& window =
        windows.emplace_back(unlabelled_sequence(std::span(document_).subspan(next_input_, inputs)));
    std::copy_n(labels_.begin() + next_input_, inputs, window.labels.begin());
    scores.push_back({documents_read_ - 1, inputs - std::ranges::count(window.labels, kNoLabel)});
    next_input_ += inputs;
    most_inputs -= inputs;
  }
  return windows;
}

double Scorer::sum_losses(const std::vector<std::vector<Sequence>>& batches) {
  const Groups& groups = model_.groups();
  std::vector<MicroBatchInput> inputs;
  for (const std::vector<Sequence>& batch : batches) inputs.push_back({batch});
  const Tensor loss_sum = run_pipeline(
      model_, make_schedule(groups.mesh, std::ssize(inputs), false)[groups.pipeline.index()], inputs, false);
  groups.pipeline.all_reduce({loss_sum}).wait();
  groups.data.all_reduce({loss_sum}).wait();
  return loss_sum.item<double>();
}

Score Scorer::next() {
  const Groups& groups = model_.groups();
  std::vector<WindowScore> scores;
  std::vector<std::vector<Sequence>> batches;
  while (std::ssize(batches) < groups.pipeline.size() && find_window()) {
    for (int64_t rank = 0; rank < groups.mesh.size(Axis::kData); ++rank) {
      std::vector<Sequence> batch = next_batch(batch_tokens_, scores);
      if (rank == groups.mesh.index(Axis::kData)) batches.push_back(std::move(batch));
    }
  }
  Score score{batches.empty() ? 0 : sum_losses(batches)};
  for (const WindowScore& window : scores) score.labels += window.labels;
  return score;
}

// The head gives only a sum. So a long window goes alone, and short ones are packed into as many tokens as
// the head would hold logits for, and are told apart by those.
std::vector<WindowScore> Scorer::next_by_window() {
  const int64_t chunk = head_chunk_tokens(model_.spec(), model_.groups().mesh, !model_.device().is_cpu());
  std::vector<WindowScore> scores;
  const std::vector<Sequence> windows = next_batch(std::min(batch_tokens_, chunk), scores);
  if (windows.size() == 1) scores[0].loss_sum = sum_losses({windows});
  if (windows.size() <= 1) return scores;

  const MicroBatch batch = model_.pack({windows});
  Tensor logits = model_.logits(batch, batch.ids.size(0));
  if (batch.labelled_rows.defined()) logits = logits.index_select(0, batch.labelled_rows);
  const Tensor losses = (model_.device().kernels().log_sum_exp(logits, 1) -
                         logits.gather(1, batch.labels.unsqueeze(1)).squeeze(1))
                            .cpu();
  const float* next_loss = losses.data_ptr<float>();
  for (WindowScore& window : scores) {
    window.loss_sum = std::accumulate(next_loss, next_loss + window.labels, 0.0);
    next_loss += window.labels;
  }
  return scores;
}

}  // namespace keel
