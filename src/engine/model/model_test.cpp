#include "engine/model/model.h"

#include <gtest/gtest.h>

#include "core/base/json.h"
#include "engine/infer/scorer.h"

namespace keel {
namespace {

// transformers draws other masks, so with dropout the gradients are held to the loss's own slope.
TEST(Model, GradientsWithDropoutAreTheSlopeOfTheLoss) {
  const ModelSpec spec =
      parse_model_spec(Json::parse(R"({"model_type": "granite", "vocab_size": 20, "hidden_size": 16,
      "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.3,
      "residual_multiplier": 0.7, "embedding_multiplier": 2})"),
                       "config.json");
  const Device device({.device = "cpu"});
  const Model model(spec, device, *random_weights(1), Recompute::kFull);
  std::vector<Sequence> sequences = {unlabelled_sequence(std::vector{3, 1, 4, 1, 5, 9, 2, 6})};
  sequences[0].labels = {1, 4, 1, 5, 9, 2, 6, 5};
  MicroBatch batch = pack_micro_batch(sequences, spec, device);
  batch.loss_weight = 1;
  add_dropout(batch, sequences, 0, 0.3, 1, device);
  model.score_and_differentiate(batch);

  constexpr double kStep = 3e-3;
  const Parameters& parameters = model.parameters();
  for (const Parameters::Slot& slot : parameters.slots()) {
    const Tensor gradient = slot.flat(parameters.gradients());
    const auto slope = gradient.norm().item<double>();
    const auto loss_after = [&](double step) {
      slot.flat(parameters.master()).add_(gradient, step / slope);
      return model.score(batch).item<double>();
    };
    const double above = loss_after(kStep);
    const double below = loss_after(-2 * kStep);
    loss_after(kStep);
    EXPECT_NEAR((above - below) / (2 * kStep), slope, 5e-3 * slope) << slot.parameter.name;
  }
}

}  // namespace
}  // namespace keel
