// Routed experts, and any shared one, whose features the tensor ranks split as they do an MLP's.
#include "engine/layers/routed_experts.h"

namespace keel {
namespace {

// A gated MLP that takes every token, by the sigmoid of its own gate or else by 1.
class SharedExpert {
 public:
  struct Projected {
    Tensor gate_up, weights;
  };
  struct Kept {
    Tensor activated, gate_gradient;
  };

  SharedExpert(const ExpertsSpec& spec, const LayerContext& context, const std::string& prefix)
      : gating_(spec.gating),
        kernels_(context.kernels),
        gate_up_(context, prefix + "gate_up"),
        down_(context, prefix + "down") {
    if (!spec.shared_gate_module.empty()) gate_.emplace(context, prefix + "shared_gate");
  }

  bool trains_input() const { return gate_up_.trains() || (gate_ && gate_->trains()); }

  Projected project(const Tensor& input, const MicroBatch& batch) const {
    return {gate_up_.forward(input, batch),
            gate_ ? gate_->forward(input, batch).flatten().to(at::kFloat).sigmoid_()
                  : input.new_ones({input.size(0)}, at::kFloat)};
  }

  Tensor forward(const Projected& projected, const MicroBatch& batch) const {
    return down_.forward(kernels_.expert_activation(projected.gate_up, projected.weights, gating_), batch);
  }

  Tensor backward_input(const Tensor& gradient, const MicroBatch& batch, const Projected& projected,
                        Kept& kept) const {
    kept.activated = down_.backward_input(gradient, batch);
    const Tensor& weights = projected.weights;
    const Tensor sums =
        kernels_.expert_activation_backward(kept.activated, projected.gate_up, weights, gating_);
    Tensor x_gradient = gate_up_.backward_input(projected.gate_up, batch);
    if (!gate_) return x_gradient;
    kept.gate_gradient = sums.mul_(weights * (1 - weights)).to(gradient.scalar_type()).unsqueeze(1);
    return x_gradient.add_(gate_->backward_input(kept.gate_gradient, batch));
  }

  void backward_weight(const Tensor& gradient, const Tensor& input, const MicroBatch& batch,
                       const Projected& projected, const Kept& kept) const {
    down_.backward_weight(gradient, kept.activated, batch);
    gate_up_.backward_weight(projected.gate_up, input, batch);
    if (gate_) gate_->backward_weight(kept.gate_gradient, input, batch);
  }

 private:
  const Gating& gating_;
  const Kernels& kernels_;
  ColumnParallelLinear gate_up_;
  RowParallelLinear down_;
  std::optional<ColumnParallelLinear> gate_;
};

struct ExpertsProjected {
  SharedExpert::Projected shared;
  RoutedExperts::Projected routed;
  Tensor input;  // with own norms
};

struct ExpertsKept {
  SharedExpert::Kept shared;
  RoutedExperts::Kept routed;
  Tensor shared_gradient;  // with own norms
};

class Experts : public Sublayer {
 public:
  Experts(const ExpertsSpec& spec, const LayerContext& context, int64_t block)
      : tensor_(context.groups), routed_(spec, context, block) {
    if (spec.shared) shared_.emplace(spec, context, block_prefix(block));
  }

  void project(AsyncTensor& arriving, const MicroBatch& batch, SublayerSaved& saved) const override {
    const Tensor& input = arriving.whole_buffer();
    saved.projected = ExpertsProjected{shared_ ? shared_->project(input, batch) : SharedExpert::Projected(),
                                       routed_.project(input, input, batch, saved.decided)};
  }

  AsyncTensor forward(const MicroBatch& batch, SublayerSaved& saved) const override {
    const auto& projected = std::any_cast<ExpertsProjected&>(saved.projected);
    const Tensor shared = shared_ ? shared_->forward(projected.shared, batch) : Tensor();
    const Tensor y = routed_.forward(projected.routed, saved.decided);
    return tensor_.start_reduce(shared_ ? y.add_(shared) : y);
  }

  AsyncTensor backward_input(AsyncTensor& arriving, const MicroBatch& batch,
                             SublayerSaved& saved) const override {
    const Tensor& gradient = arriving.whole_buffer();
    const auto& projected = std::any_cast<ExpertsProjected&>(saved.projected);
    auto& kept = saved.kept.emplace<ExpertsKept>();
    const Tensor shared =
        shared_ ? shared_->backward_input(gradient, batch, projected.shared, kept.shared) : Tensor();
    const Tensor sum = routed_.backward_input(gradient, batch, projected.routed, saved.decided, kept.routed);
    if (shared_) sum.add_(shared);
    return tensor_.start_reduce(
        sum.add_(routed_.router().backward_input(kept.routed.logits_gradient, batch)));
  }

  void backward_weight(const Tensor& gradient, AsyncTensor input, const MicroBatch& batch,
                       const SublayerSaved& saved) const override {
    const auto& projected = std::any_cast<const ExpertsProjected&>(saved.projected);
    const auto& kept = std::any_cast<const ExpertsKept&>(saved.kept);
    routed_.backward_weight(projected.routed, saved.decided, kept.routed);
    const Tensor x = input.wait();
    routed_.router().backward_weight(kept.routed.logits_gradient, x, batch);
    if (shared_) shared_->backward_weight(gradient, x, batch, projected.shared, kept.shared);
  }

  bool trains_input_projection() const override {
    return routed_.router().trains() || (shared_ && shared_->trains_input());
  }

 private:
  TensorParallel tensor_;
  RoutedExperts routed_;
  std::optional<SharedExpert> shared_;
};

// The same with ExpertNormsSpec. The two results are summed over the tensor group here, as their norms need
// them whole. The first tensor rank then gives all of the result, and has all of those norms' gradients.
class NormedExperts : public Sublayer {
 public:
  NormedExperts(const ExpertsSpec& spec, const ExpertNormsSpec& norms, const LayerContext& context,
                int64_t block, const std::string& prefix)
      : kernels_(context.kernels),
        tensor_(context.groups),
        routed_(spec, context, block),
        shared_(spec, context, prefix),
        shared_input_(context.norm(prefix + "shared_input_norm", norms.shared_input)),
        routed_input_(context.norm(prefix + "routed_input_norm", norms.routed_input)),
        router_input_(context.norm(prefix + "router_norm", norms.routed_input)),
        outputs_{context.norm(prefix + "shared_output_norm", norms.shared_output),
                 context.norm(prefix + "routed_output_norm", norms.routed_output)} {}

  void project(AsyncTensor& arriving, const MicroBatch& batch, SublayerSaved& saved) const override {
    const Tensor& input = arriving.whole_buffer();
    auto& projected = saved.projected.emplace<ExpertsProjected>(ExpertsProjected{.input = input.clone()});
    projected.shared = shared_.project(kernels_.norm_forward(input, shared_input_), batch);
    projected.routed = routed_.project(kernels_.norm_forward(input, routed_input_),
                                       kernels_.norm_forward(input, router_input_), batch, saved.decided);
  }

  AsyncTensor forward(const MicroBatch& batch, SublayerSaved& saved) const override {
    const auto& projected = std::any_cast<ExpertsProjected&>(saved.projected);
    const Tensor& input = projected.input;
    const Tensor& sums = saved.kept.emplace<Tensor>(input.new_empty({2, input.size(0), input.size(1)}));
    sums[0].copy_(shared_.forward(projected.shared, batch));
    sums[1].copy_(routed_.forward(projected.routed, saved.decided));
    tensor_.group().all_reduce({sums}).wait();
    if (tensor_.group().index() > 0) return tensor_.start_reduce(input.new_zeros(input.sizes()));
    return tensor_.start_reduce(
        kernels_.norm_forward(sums[0], outputs_[0]).add_(kernels_.norm_forward(sums[1], outputs_[1])));
  }

  AsyncTensor backward_input(AsyncTensor& arriving, const MicroBatch& batch,
                             SublayerSaved& saved) const override {
    const Tensor& gradient = arriving.whole_buffer();
    const auto& projected = std::any_cast<ExpertsProjected&>(saved.projected);
    std::array gradients = {gradient.clone(), gradient.clone()};
    for (int i = 0; const Norm& norm : outputs_) {
      const Weight weight{norm.weight.value, tensor_.group().index() == 0 ? norm.weight.gradient : Tensor()};
      kernels_.norm_backward(gradients.at(i), std::any_cast<Tensor&>(saved.kept)[i],
                             {norm.kind, norm.eps, weight, norm.bias, norm.weight_offset}, {});
      ++i;
    }
    auto& kept = saved.kept.emplace<ExpertsKept>(ExpertsKept{.shared_gradient = gradients[0]});
    Tensor sum;
    const auto add = [&](const Tensor& term, const Norm& norm) {
      kernels_.norm_backward(term, projected.input, norm, sum);
      sum = term;
    };
    add(shared_.backward_input(gradients[0], batch, projected.shared, kept.shared), shared_input_);
    add(routed_.backward_input(std::move(gradients[1]), batch, projected.routed, saved.decided, kept.routed),
        routed_input_);
    add(routed_.router().backward_input(kept.routed.logits_gradient, batch).to(sum.scalar_type()),
        router_input_);
    return tensor_.start_reduce(std::move(sum));
  }

  void backward_weight(const Tensor& /*gradient*/, AsyncTensor input, const MicroBatch& batch,
                       const SublayerSaved& saved) const override {
    const auto& projected = std::any_cast<const ExpertsProjected&>(saved.projected);
    const auto& kept = std::any_cast<const ExpertsKept&>(saved.kept);
    routed_.backward_weight(projected.routed, saved.decided, kept.routed);
    const Tensor x = input.wait();
    routed_.router().backward_weight(kept.routed.logits_gradient, kernels_.norm_forward(x, router_input_),
                                     batch);
    shared_.backward_weight(kept.shared_gradient, kernels_.norm_forward(x, shared_input_), batch,
                            projected.shared, kept.shared);
  }

  bool trains_input_projection() const override { return true; }

 private:
  const Kernels& kernels_;
  TensorParallel tensor_;
  RoutedExperts routed_;
  SharedExpert shared_;
  Norm shared_input_, routed_input_, router_input_;
  std::array<Norm, 2> outputs_;  // of the shared expert, and of the routed ones
};

}  // namespace

std::unique_ptr<Sublayer> make_sublayer(const ExpertsSpec& spec, const LayerContext& context, int64_t block) {
  if (!spec.norms) return std::make_unique<Experts>(spec, context, block);
  return std::make_unique<NormedExperts>(spec, *spec.norms, context, block, block_prefix(block));
}

}  // namespace keel
