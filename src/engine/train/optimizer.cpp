#include "engine/train/optimizer.h"

#include <cmath>

#include "core/run/checkpoint.h"

namespace keel {

Optimizer::Optimizer(const OptimizerRecipe& recipe, const Parameters& parameters, const Kernels& kernels)
    : recipe_(recipe), parameters_(parameters), kernels_(kernels) {
  const Tensor& master = parameters.master();
  for (const std::string name : kCheckpointStates)
    states_[name] = name == kWeightState ? master : master.new_zeros(master.sizes());
}

Tensor Optimizer::update(int64_t step, double lr) const {
  Tensor norm = kernels_.sum_squares(parameters_.gradients()).sqrt();
  // As in PyTorch's clip_grad_norm_.
  const Tensor gradient_scale =
      (recipe_.clip > 0 ? ((norm + 1e-6).reciprocal() * recipe_.clip).clamp_max(1) : norm.new_ones({}))
          .to(at::kFloat);

  AdamStep settings{.beta1 = recipe_.beta1,
                    .beta2 = recipe_.beta2,
                    .eps = recipe_.eps,
                    .step_size = lr / (1 - std::pow(recipe_.beta1, step)),
                    .root_correction = std::sqrt(1 - std::pow(recipe_.beta2, step))};
  const bool is_rounded = !parameters_.values().is_same(parameters_.master());
  for (const Parameters::Slot& slot : parameters_.slots()) {
    settings.decay_factor = slot.parameter.is_matrix ? 1 - lr * recipe_.weight_decay : 1;
    kernels_.adamw(
        {slot.flat(parameters_.master()), slot.flat(parameters_.gradients()), slot.flat(state("moment1")),
         slot.flat(state("moment2")), is_rounded ? slot.flat(parameters_.values()) : Tensor()},
        gradient_scale, settings);
  }
  return norm;
}

}  // namespace keel
