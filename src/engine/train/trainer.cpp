#include "engine/train/trainer.h"

#include <ATen/ops/cat.h>

#include "core/base/json.h"
#include "engine/device/cpu_allocator.h"

namespace keel {

Trainer::Trainer(Model& model, Recipe recipe, const PreparedData& data, int64_t micro_batch)
    : model_(model), recipe_(std::move(recipe)), batches_(recipe_, data), micro_batch_(micro_batch),
      micro_batches_(count_micro_batches(model.groups().mesh, recipe_.train.global_batch, micro_batch)),
      actions_(make_schedule(model.groups().mesh, micro_batches_)[model.groups().pipeline.index()]),
      optimizer_(recipe_.optimizer, model.parameters(), model.device()) {}

StepResult Trainer::take_step(int64_t step, bool traced) {
  const Groups& groups = model_.groups();
  groups.timeline.start_step(traced);
  const int64_t global_batch = recipe_.train.global_batch;
  Range own = even_share(global_batch, groups.data.size(), groups.data.index());
  own.first += (step - 1) * global_batch;
  std::vector<Sequence> sequences;
  std::array<int64_t, 2> labels_and_tokens{};
  for (int64_t index = own.first; index < own.end(); ++index) {
    const Sequence& sequence = sequences.emplace_back(batches_.sequence(index));
    labels_and_tokens[0] += std::ssize(sequence.labels) - std::ranges::count(sequence.labels, kNoLabel);
    labels_and_tokens[1] += sequence.tokens;
  }

  // Every label has the same weight, however many its micro-batch or its rank has. No rank knows their number yet, so the
  // weight is that of a full batch, and the optimizer makes up the difference.
  const auto full_batch = static_cast<double>(global_batch * recipe_.data.seq_len);
  std::vector<Feed> feeds;
  for (int64_t i = 0; i < micro_batches_; ++i) {
    const int64_t first = std::min(i * micro_batch_, own.count);
    feeds.push_back({std::span(sequences).subspan(first, std::min(micro_batch_, own.count - first)), 1 / full_batch,
                     recipe_.train.dropout, recipe_.seed, own.first + first});
  }
  const Tensor loss_sum = run_pipeline(model_, actions_, feeds, true);

  Parameters& parameters = model_.parameters();
  groups.pipeline.all_reduce({loss_sum}).wait();
  parameters.await_gradients();
  parameters.sum_over_copies();
  StepResult result{.lr = learning_rate(recipe_.optimizer, step, batches_.steps())};
  {
    const Timeline::Span span(groups.timeline, "optimizer");
    const Tensor squares = optimizer_.sum_squares();
    groups.tensor.all_reduce({squares}).wait();
    groups.pipeline.all_reduce({squares}).wait();
    const Tensor sums = at::cat({loss_sum, squares, model_.device().upload(labels_and_tokens).to(at::kDouble)});
    groups.data.all_reduce({sums}).wait();

    const Tensor labels = sums[2].clamp_min(1);
    const Tensor scale = labels.reciprocal() * full_batch;
    sums[0].div_(labels);
    optimizer_.update(step, result.lr, scale, sums[1].sqrt_().mul_(scale));
    parameters.publish();

    const Tensor figures = sums.cpu();
    result.loss = figures[0].item<double>();
    result.grad_norm = figures[1].item<double>();
    result.tokens = figures[3].item<int64_t>();
  }
  result.ranks = {{groups.timeline.finish_step(), model_.device().is_cpu() ? peak_cpu_tensor_bytes() : 0}};
  return result;
}

void Trainer::restore(const Checkpoint& checkpoint) const {
  for (const std::string state : kCheckpointStates) {
    if (state != kWeightState) model_.parameters().fill(optimizer_.state(state), *checkpoint.open(state));
  }
}

Json Trainer::save(const Path& folder) const {
  Json files = Json::array();
  for (const std::string state : kCheckpointStates) {
    std::vector<Piece> pieces;
    std::vector<Tensor> numbers;
    for (size_t i = 0; const Parameters::Slot& slot : model_.parameters().slots()) {
      for (const LocalPart& part : slot.parameter.owned_parts()) {
        if (!part.is_first_copy) continue;
        pieces.push_back({part.part.name, part.box});
        numbers.push_back(slot.numbers(optimizer_.state(state)[i], part));
      }
      ++i;
    }
    Tensor on_host;
    files.push_back(write_checkpoint_file(folder, state, model_.groups().mesh.rank(), pieces, [&](size_t i) {
      on_host = numbers[i].cpu();
      return on_host.data_ptr<float>();
    }));
  }
  return files;
}

}  // namespace keel
