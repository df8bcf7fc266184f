#include "engine/train/trainer.h"

#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include "core/base/json.h"
#include "engine/device/cpu_allocator.h"

namespace keel {

Trainer::Trainer(const Model& model, Recipe recipe, const PreparedData& data, int64_t micro_batch)
    : model_(model),
      recipe_(std::move(recipe)),
      batches_(recipe_, data),
      micro_batch_(micro_batch),
      optimizer_(recipe_.optimizer, model.parameters(), model.device().kernels()) {}

StepResult Trainer::take_step(int64_t step) const {
  const int64_t count = recipe_.train.global_batch;
  const int64_t first_index = (step - 1) * count;
  StepResult result{.lr = learning_rate(recipe_.optimizer, step, batches_.steps())};
  std::vector<Sequence> sequences;
  for (int64_t i = 0; i < count; ++i) {
    sequences.push_back(batches_.sequence(first_index + i));
    result.tokens += sequences.back().tokens;
  }
  // Each label has the same weight, however many its micro-batch has.
  const double loss_weight = 1.0 / static_cast<double>(std::max<int64_t>(count_labels(sequences), 1));

  const Device& device = model_.device();
  Tensor loss_sum = at::zeros({}, device.fp32().dtype(at::kDouble));
  for (int64_t first = 0; first < count; first += micro_batch_) {
    const auto share = std::span(sequences).subspan(first, std::min(micro_batch_, count - first));
    if (count_labels(share) == 0) continue;
    MicroBatch batch = pack_micro_batch(share, model_.spec(), device);
    batch.loss_weight = loss_weight;
    add_dropout(batch, share, first_index + first, recipe_.train.dropout, recipe_.seed, device);
    loss_sum += model_.score_and_differentiate(batch);
  }

  const Tensor figures = at::stack({loss_sum * loss_weight, optimizer_.update(step, result.lr)}).cpu();
  result.loss = figures[0].item<double>();
  result.grad_norm = figures[1].item<double>();
  result.peak_tensor_bytes = device.is_cpu() ? peak_cpu_tensor_bytes() : 0;
  return result;
}

void Trainer::restore(const Checkpoint& checkpoint) const {
  for (const std::string state : kCheckpointStates) {
    if (state != kWeightState) model_.parameters().fill(optimizer_.state(state), *checkpoint.open(state));
  }
}

Json Trainer::save(const Path& folder) const {
  std::vector<Piece> pieces;
  std::vector<int64_t> offsets;
  for (const Parameters::Slot& slot : model_.parameters().slots()) {
    int64_t offset = slot.offset;
    for (const Part& part : slot.parameter.parts) {
      pieces.push_back({part.name, whole(part)});
      offsets.push_back(std::exchange(offset, offset + whole(part).size()));
    }
  }
  Json files = Json::array();
  for (const std::string state : kCheckpointStates) {
    Tensor on_host;
    files.push_back(write_checkpoint_file(folder, state, 0, pieces, [&](size_t i) {
      on_host = optimizer_.state(state).narrow(0, offsets[i], pieces[i].box.size()).cpu();
      return on_host.data_ptr<float>();
    }));
  }
  return files;
}

}  // namespace keel
