// What a LoRA adapter adds to a frozen matrix. Its numbers are never sharded, so unlike the matrix they are
// at hand in every pass, and nothing is kept between passes: the narrow products are cheap to repeat.
#pragma once

#include "engine/layers/layer.h"

namespace keel {

// The term x A^T B^T of each targeted module within one product. `keys` are the dropout keys of x's rows, or
// undefined.
class Lora {
 public:
  // For the matrix NAME.weight; empty if none of it is targeted.
  Lora(const LayerContext& context, const std::string& name);

  bool empty() const { return targets_.empty(); }
  void add_forward(const Tensor& y, const Tensor& x, const Tensor& keys) const;
  void add_backward_input(const Tensor& x_gradient, const Tensor& gradient, const Tensor& keys) const;
  void backward_weight(const Tensor& gradient, const Tensor& x, const Tensor& keys) const;

 private:
  struct Target {
    const Weight& b;
    Range ranks;    // rows of A
    Range outputs;  // columns of the product
    double scale;
    uint32_t dropout_site;
  };

  // scale * x A^T and scale * gradient B, for all targets side by side.
  Tensor narrow_input(const Tensor& x, const Tensor& keys) const;
  Tensor narrow_gradient(const Tensor& gradient) const;
  Tensor dropped(const Tensor& x, const Target& target, const Tensor& keys) const;

  const Device& device_;
  const Weight& a_;
  std::vector<Target> targets_;
  double dropout_rate_ = 0;
  int64_t first_input_ = 0;  // of this rank's share of the inputs
};

// The rows of the embedding or the head that train though the rest is frozen.
class TrainedTokens {
 public:
  // For the matrix NAME.weight; empty if this rank has no such rows.
  TrainedTokens(const LayerContext& context, const std::string& name);

  bool empty() const { return !rows_.defined(); }
  // Puts their present values into the matrix.
  void write_into(const Tensor& matrix) const;
  // Of a product with the matrix.
  void backward_product(const Tensor& gradient, const Tensor& x) const;
  // Of looking up `rows` in it. `gradient` is fp32.
  void backward_lookup(const Tensor& gradient, const Tensor& rows) const;

 private:
  const Device& device_;
  const Weight& weight_;
  Tensor rows_;  // within this rank's share of the vocabulary
};

}  // namespace keel
