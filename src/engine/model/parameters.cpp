#include "engine/model/parameters.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "core/base/units.h"
#include "engine/kernels/cpu/tasks.h"

namespace keel {

Parameters::Parameters(const ModelSpec& spec, const Device& device, const WeightSource& source,
                       bool trainable) {
  constexpr int64_t kAlignment = 64;
  int64_t size = 0;
  for (const Parameter& parameter : parameter_table(spec)) {
    slots_.push_back({parameter, size});
    size += round_up(parameter.size(), kAlignment);
  }
  master_ = at::zeros({size}, trainable ? device.fp32() : device.compute());
  fill(master_, source);
  values_ = master_.to(device.compute());
  if (trainable) gradients_ = at::zeros({size}, device.fp32());

  for (const Slot& slot : slots_) {
    const auto shaped = [&](const Tensor& buffer) {
      if (!buffer.defined()) return Tensor();
      return slot.parameter.is_matrix ? slot.flat(buffer).view({slot.parameter.rows(), -1})
                                      : slot.flat(buffer);
    };
    weights_[slot.parameter.name] = {shaped(values_), shaped(gradients_)};
  }
}

const Weight& Parameters::weight(const std::string& name) const {
  const auto found = weights_.find(name);
  return found == weights_.end() ? missing_ : found->second;
}

void Parameters::fill(const Tensor& buffer, const WeightSource& source) const {
  struct Read {
    const Part* part;
    Box box;
    int64_t offset;
  };
  std::vector<Read> reads;
  for (const Slot& slot : slots_) {
    int64_t offset = slot.offset;
    for (const Part& part : slot.parameter.parts) {
      // Any rows of a transposed tensor take a pass over all of it.
      const int64_t rows_at_once = part.hub.transposed ? part.rows : ceil_div(1 << 20, part.columns);
      for (int64_t row = 0; row < part.rows; row += rows_at_once) {
        reads.push_back({&part, {row, std::min(rows_at_once, part.rows - row), 0, part.columns}, offset});
        offset += reads.back().box.size();
      }
    }
  }

  const bool in_place = buffer.is_cpu() && buffer.scalar_type() == at::kFloat;
  run_tasks(std::ssize(reads), [&](int64_t index) {
    const Read& read = reads[index];
    const Tensor target = buffer.narrow(0, read.offset, read.box.size());
    const Tensor host = in_place ? target : at::empty({read.box.size()}, at::kFloat);
    source.read(*read.part, read.box, host.data_ptr<float>());
    if (!in_place) target.copy_(host);
  });
}

}  // namespace keel
