// The first layer: looks up tokens, and positions where the model has a table of them.
#include "engine/model/linear.h"

namespace keel {
namespace {

constexpr int64_t kDropoutSite = 0;

class Embedding : public Layer {
 public:
  explicit Embedding(const LayerContext& context)
      : spec_(context.spec),
        kernels_(context.kernels),
        tokens_(context.parameters.weight("embedding.weight")),
        positions_(context.parameters.weight("positions.weight")) {}

  Tensor forward(const Tensor& /*x*/, const MicroBatch& batch, Saved* /*saved*/) const override {
    Tensor x = tokens_.value.index_select(0, batch.ids);
    if (!spec_.rope) x += positions_.value.index_select(0, batch.positions);
    kernels_.add_branch(x, {}, spec_.embedding_scale, batch.dropout(kDropoutSite));
    return x;
  }

  Tensor backward_input(const Tensor& gradient, const MicroBatch& /*batch*/, Saved& saved) const override {
    saved = gradient;
    return {};
  }

  void backward_weight(const MicroBatch& batch, Saved& saved) const override {
    Tensor gradient = branch_gradient(kernels_, std::any_cast<Tensor>(saved), spec_.embedding_scale,
                                      batch.dropout(kDropoutSite))
                          .to(at::kFloat);
    if (!spec_.rope) positions_.gradient.index_add_(0, batch.positions, gradient);
    if (spec_.padding_id) gradient = gradient.masked_fill((batch.ids == *spec_.padding_id).unsqueeze(1), 0);
    tokens_.gradient.index_add_(0, batch.ids, gradient);
  }

 private:
  const ModelSpec& spec_;
  const Kernels& kernels_;
  const Weight& tokens_;
  const Weight& positions_;
};

}  // namespace

std::unique_ptr<Layer> make_embedding(const LayerContext& context) {
  return std::make_unique<Embedding>(context);
}

}  // namespace keel
