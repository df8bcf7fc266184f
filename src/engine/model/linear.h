// Products with a weight, and their two gradients. Every weight product goes through Linear.
#pragma once

#include "engine/model/adapter.h"

namespace keel {

class Linear {
 public:
  // The weight is NAME.weight.
  Linear(const LayerContext& context, const std::string& name);

  // Whether backward_weight has anything to do.
  bool trains() const { return trains_; }
  // Brings the rows of trained tokens up to date, before any product with the embedding or the head.
  void refresh() const { tokens_.write_into(weight_.value); }
  // `keys` are the rows' for an adapter's dropout, or undefined. Adds `bias` if that is defined.
  Tensor forward(const Tensor& x, const Tensor& keys, const Tensor& bias = {}) const;
  Tensor backward_input(const Tensor& gradient, const Tensor& keys) const;
  void backward_weight(const Tensor& gradient, const Tensor& x, const Tensor& keys) const;

 private:
  const Kernels& kernels_;
  const Weight& weight_;
  LowRank low_rank_;
  TrainedTokens tokens_;
  bool trains_;
};

// How a residual branch starts: a norm, then a product of which each tensor rank makes some of the columns.
class BranchStart {
 public:
  BranchStart(const LayerContext& context, const std::string& norm_name, const std::string& name);

  const Norm& norm() const { return norm_; }
  // `normed` may be given, where the branch before has made it.
  Tensor forward(const Tensor& x, const MicroBatch& batch, Tensor normed = {}) const;
  // The gradient of x, with that of the path around the branch, `skip`. Calls `meanwhile` while the ranks'
  // terms are summed.
  Tensor backward_input(const Tensor& gradient, const Tensor& x, const Tensor& skip, const MicroBatch& batch,
                        const std::function<void()>& meanwhile) const;
  // What the product took, made again for backward_weight.
  Arriving product_input(const Tensor& x) const;
  void backward_weight(const Tensor& gradient, Arriving product_input, const MicroBatch& batch) const;

 private:
  const Kernels& kernels_;
  TensorSplit split_;
  Norm norm_;
  Linear linear_;
  const Weight& bias_;
};

// A norm to be taken while a branch's result is at hand, for the branch after it.
struct NextNorm {
  const Norm& norm;
  Tensor normed;
};

// How it ends: a product of which each tensor rank makes one term, then dropout and the sum with the residual
// stream.
class BranchEnd {
 public:
  BranchEnd(const LayerContext& context, const std::string& name, int64_t dropout_site);

  Tensor forward(const Tensor& x, const Tensor& residual, const MicroBatch& batch,
                 NextNorm* next = nullptr) const;
  // The gradient of the product, which the next two take.
  Tensor product_gradient(const Tensor& gradient, const MicroBatch& batch) const;
  Tensor backward_input(const Tensor& product_gradient, const MicroBatch& batch) const {
    return linear_.backward_input(product_gradient, batch.adapter_keys);
  }
  void backward_weight(const Tensor& product_gradient, const Tensor& x, const MicroBatch& batch) const;

 private:
  const Kernels& kernels_;
  TensorSplit split_;
  double scale_;
  int64_t dropout_site_;
  Linear linear_;
  const Weight& bias_;
};

// The gradient of a branch that ended in Kernels::add_branch. It may be `gradient` itself.
Tensor branch_gradient(const Kernels& kernels, const Tensor& gradient, double scale, const Dropout& dropout);

}  // namespace keel
