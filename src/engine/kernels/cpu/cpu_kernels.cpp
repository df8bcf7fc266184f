// Hands tensors to the SIMD kernels.
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/scalar_tensor.h>

#include "base/units.h"
#include "engine/kernels/cpu/simd.h"
#include "engine/kernels/cpu/tasks.h"
#include "engine/kernels/kernels.h"

namespace keel {
namespace {

// A vector becomes one row.
simd::Matrix plain(const Tensor& x) {
  if (!x.defined()) return {};
  const bool is_bf16 = x.scalar_type() == at::kBFloat16;
  TORCH_CHECK(x.is_cpu() && (is_bf16 || x.scalar_type() == at::kFloat) && x.dim() <= 2 &&
              (x.stride(-1) == 1 || x.size(-1) == 1));
  return {x.data_ptr(), x.dim() == 2 ? x.size(0) : 1, x.size(-1), x.stride(0), is_bf16};
}

template <class Number = float>
Number* numbers(const Tensor& x) {
  if (!x.defined()) return nullptr;
  TORCH_CHECK(x.is_cpu() && x.is_contiguous());
  return x.data_ptr<Number>();
}

simd::MultiplyCall multiply_call(const Tensor& out, const Tensor& a, const Tensor& b, bool accumulate) {
  const auto operand = [](const Tensor& x) {
    const bool is_transposed = x.stride(1) != 1 && x.size(1) != 1;
    return simd::Operand{plain(is_transposed ? x.t() : x), is_transposed};
  };
  return {plain(out), operand(a), operand(b.t()), accumulate};
}

simd::NormCall norm_call(const Tensor& x, const Norm& norm) {
  return {plain(x),
          plain(norm.weight.value),
          plain(norm.bias.value),
          norm.kind == NormKind::kLayer,
          static_cast<float>(norm.eps),
          norm.weight_offset};
}

simd::AttentionCall attention_call(const QueryKeyValue& in, const AttentionOutput& output,
                                   const Segments& segments, const AttentionShape& shape) {
  return {plain(in.query),
          plain(in.key),
          plain(in.value),
          plain(output.out),
          numbers(output.log_sum_exp),
          segments.queries,
          segments.keys,
          shape};
}

simd::DeltaRuleRows delta_rule_rows(const DeltaRuleInput& in, const Tensor& out) {
  return {plain(in.qkv.query), plain(in.qkv.key),   plain(in.qkv.value),
          plain(in.beta),      plain(in.log_decay), plain(out)};
}

// MKL uses its fastest code only on Intel's processors; on others ours is faster. On Arm, LibTorch takes room
// for a copy of the weight, which the memory ledger does not count.
bool own_products_are_best([[maybe_unused]] int64_t lanes) {
#ifdef __x86_64__
  return lanes >= 8 && !__builtin_cpu_is("intel");
#else
  return true;
#endif
}

// With more, an expert is better left to one thread, which waits for no other.
constexpr int64_t kStreamedExpertRows = 16;

// Whether it is a few rows times a transposed weight.
bool is_streamed(const Tensor& a, const Tensor& b, int64_t most_rows) {
  return a.size(0) > 0 && a.size(0) <= most_rows && a.stride(1) == 1 && b.stride(0) == 1;
}

// LibTorch gives a bf16 product only as bf16. Some rows at a time, it needs 12 MB and no tensor of the
// result's size.
void multiply_into_fp32(const Tensor& out, const Tensor& a, const Tensor& b, bool accumulate) {
  constexpr int64_t kMostNumbers = 6 << 20;
  const int64_t height = ceil_div(out.size(0), ceil_div(out.numel(), kMostNumbers));
  float* room = thread_scratch(ceil_div(height * out.size(1), 2));
  for (int64_t row = 0; row < out.size(0); row += height) {
    const Tensor to = out.slice(0, row, row + height);
    const Tensor product =
        at::from_blob(room, to.sizes(), a.options()).addmm_(a.slice(0, row, row + height), b, 0);
    accumulate ? to.add_(product) : to.copy_(product);
  }
}

class CpuKernels : public Kernels {
 public:
  std::string name() const override { return std::string("fused ") + table_.instructions; }

  Tensor norm_forward(const Tensor& x, const Norm& norm) const override {
    Tensor y = at::empty(x.sizes(), x.options());
    table_.norm_forward(norm_call(x, norm), plain(y));
    return y;
  }

  void norm_backward(const Tensor& gradient, const Tensor& x, const Norm& norm,
                     const Tensor& skip) const override {
    table_.norm_backward(norm_call(x, norm), plain(gradient), plain(skip), numbers(norm.weight.gradient),
                         numbers(norm.bias.gradient));
  }

  void rope(const Tensor& x, const Tensor& rotation, int64_t head_dim, bool backward) const override {
    table_.rope(plain(x), plain(rotation), head_dim, backward);
  }

  AttentionOutput scaled_dot_product_attention(const QueryKeyValue& in, const Segments& segments,
                                               const AttentionShape& shape) const override {
    AttentionOutput output = empty_output(in, shape);
    table_.scaled_dot_product_attention(attention_call(in, output, segments, shape));
    return output;
  }

  void scaled_dot_product_attention_backward(const Tensor& out_gradient, const QueryKeyValue& in,
                                             const AttentionOutput& output, const Segments& segments,
                                             const AttentionShape& shape,
                                             const QueryKeyValue& gradients) const override {
    const Tensor workspace =
        at::empty({2, shape.heads, in.key.size(0), simd::padded_head_dim(shape.head_dim)}, at::kFloat);
    table_.scaled_dot_product_attention_backward(
        attention_call(in, output, segments, shape),
        {plain(out_gradient), plain(gradients.query), plain(gradients.key), plain(gradients.value),
         numbers(workspace)});
  }

  AttentionOutput paged_attention(const QueryKeyValue& in, const SlotTable& table,
                                  const AttentionShape& shape) const override {
    AttentionOutput output = empty_output(in, shape);
    table_.paged_attention({plain(in.query), plain(in.key), plain(in.value), plain(output.out),
                            numbers(output.log_sum_exp), numbers<int64_t>(table.slots),
                            numbers<int64_t>(table.spans), shape});
    return output;
  }

  Tensor causal_conv1d(const Tensor& x, const Tensor& weight, const Tensor& positions) const override {
    Tensor y = x.new_empty(x.sizes());
    table_.causal_conv1d({plain(x), plain(weight), numbers<int64_t>(positions)}, plain(y));
    return y;
  }

  void causal_conv1d_backward(const Tensor& gradient, const Tensor& x, const Weight& weight,
                              const Tensor& positions, const Tensor& x_gradient) const override {
    table_.causal_conv1d_backward({plain(x), plain(weight.value), numbers<int64_t>(positions)},
                                  plain(gradient), plain(x_gradient), numbers(weight.gradient));
  }

  Tensor gated_delta_rule(const DeltaRuleInput& in, const Tensor& positions, const DeltaRuleShape& shape,
                          const Tensor& state) const override {
    Tensor out = in.qkv.value.new_empty(in.qkv.value.sizes());
    table_.gated_delta_rule({delta_rule_rows(in, out), numbers<int64_t>(positions), shape}, numbers(state));
    return out;
  }

  Tensor gated_delta_rule_step(const DeltaRuleInput& in, const DeltaRuleShape& shape,
                               const std::vector<Tensor>& states) const override {
    Tensor out = in.qkv.value.new_empty(in.qkv.value.sizes());
    const int64_t position = 1;
    for (int64_t row = 0; row < out.size(0); ++row) {
      simd::DeltaRuleRows rows = delta_rule_rows(in, out);
      for (simd::Matrix* x : {&rows.query, &rows.key, &rows.value, &rows.beta, &rows.log_decay, &rows.out})
        *x = x->part(row, 1, 0, x->columns);
      table_.gated_delta_rule({rows, &position, shape}, numbers(states[row]));
    }
    return out;
  }

  void gated_delta_rule_backward(const Tensor& out_gradient, const DeltaRuleInput& in,
                                 const Tensor& positions, const DeltaRuleShape& shape,
                                 const DeltaRuleInput& gradients) const override {
    table_.gated_delta_rule_backward({delta_rule_rows(in, {}), numbers<int64_t>(positions), shape},
                                     delta_rule_rows(gradients, out_gradient));
  }

  Tensor xielu_forward(const Tensor& x, const Tensor& coefficients) const override {
    Tensor out = x.new_empty(x.sizes());
    table_.xielu(plain(x), plain(out), numbers(coefficients), nullptr);
    return out;
  }

  Tensor xielu_backward(const Tensor& gradient, const Tensor& x, const Tensor& coefficients) const override {
    Tensor sums = at::empty({x.size(0), 2}, at::kFloat);
    table_.xielu(plain(x), plain(gradient), numbers(coefficients), numbers(sums));
    return sums;
  }

  Tensor activation_forward(const Tensor& gate_up, Activation activation, bool gated) const override {
    Tensor out = at::empty({gate_up.size(0), gate_up.size(1) / (gated ? 2 : 1)}, gate_up.options());
    table_.activation_forward(plain(gate_up), plain(out), activation);
    return out;
  }

  void activation_backward(const Tensor& gradient, const Tensor& gate_up, Activation activation,
                           bool /*gated*/) const override {
    table_.activation_backward(plain(gradient), plain(gate_up), activation);
  }

  Tensor grouped_matmul(const GroupedMatmul& call) const override {
    if (call.a.scalar_type() != at::kFloat || table_.lanes < 8) return Kernels::grouped_matmul(call);
    std::vector<simd::MultiplyCall> calls;
    Tensor out =
        call.for_each_group([&](const Tensor& to, const Tensor& a, const Tensor& b, bool accumulate) {
          if (is_streamed(a, b, kStreamedExpertRows)) return matmul(to, a, b, accumulate);
          calls.push_back(multiply_call(to, a, b, accumulate));
        });
    table_.multiply_many(calls);
    return out;
  }

  Tensor expert_activation(const Tensor& gate_up, const Tensor& weights,
                           const Gating& gating) const override {
    Tensor out = gate_up.new_empty({gate_up.size(0), gate_up.size(1) / 2});
    table_.expert_activation(plain(gate_up), plain(out), numbers(weights), gating, nullptr);
    return out;
  }

  Tensor expert_activation_backward(const Tensor& gradient, const Tensor& gate_up, const Tensor& weights,
                                    const Gating& gating) const override {
    Tensor sums = weights.new_empty(weights.sizes());
    table_.expert_activation(plain(gate_up), plain(gradient), numbers(weights), gating, numbers(sums));
    return sums;
  }

  Tensor sum_rows(const Tensor& rows, const Tensor& places) const override {
    Tensor out = rows.new_empty({places.size(0), rows.size(1)});
    table_.sum_rows(plain(rows), numbers<int64_t>(places), places.size(1), plain(out));
    return out;
  }

  void dropout_add(const Tensor& branch, const Tensor& residual, double scale,
                   const Dropout& dropout) const override {
    table_.dropout_add(
        plain(branch), plain(residual), static_cast<float>(scale / (1 - dropout.rate)),
        {numbers<int64_t>(dropout.token_keys), dropout.site_key, dropout_threshold(dropout.rate)});
  }

  Tensor log_sum_exp(const Tensor& logits, double scale) const override {
    Tensor out = at::empty({logits.size(0)}, at::kFloat);
    table_.log_sum_exp(plain(logits), static_cast<float>(scale), numbers(out));
    return out;
  }

  void cross_entropy_backward(const Tensor& logits, const Tensor& log_sum_exp, const Tensor& labels,
                              double scale, double weight, bool is_tanh) const override {
    table_.cross_entropy_backward(plain(logits), numbers(log_sum_exp), numbers<int64_t>(labels),
                                  static_cast<float>(scale), static_cast<float>(weight), is_tanh);
  }

  Tensor sum_squares(const Tensor& x) const override {
    return at::scalar_tensor(table_.sum_squares(numbers(x), x.numel()), at::kDouble);
  }

  Tensor probe_rows(const Tensor& x, const Tensor& vector) const override {
    const bool is_transposed = x.stride(1) != 1;
    Tensor out = vector.new_empty({2, x.size(0)});
    table_.probe_rows(plain(is_transposed ? x.t() : x), is_transposed, numbers(vector), numbers(out),
                      numbers(out) + x.size(0));
    return out;
  }

  Tensor adamw(const AdamTensors& tensors, const Tensor& gradient_scale,
               const AdamStep& step) const override {
    const int64_t added =
        table_.adamw({numbers(tensors.weight), numbers(tensors.gradient), numbers(tensors.moment1),
                      numbers(tensors.moment2), plain(tensors.rounded), tensors.weight.numel(),
                      gradient_scale.item<float>()},
                     step);
    return at::scalar_tensor(added, at::kLong);
  }

 protected:
  void matmul(const Tensor& out, const Tensor& a, const Tensor& b, bool accumulate) const override {
    // The instructions for bf16 win as soon as the arithmetic takes longer than reading the weight.
    const bool is_bf16 = a.scalar_type() == at::kBFloat16;
    if (is_streamed(a, b, is_bf16 && has_bf16_products_ ? 8 : simd::kFewRows)) {
      table_.multiply_few_rows(plain(out), plain(a), plain(b.t()), accumulate);
    } else if (out.numel() == 0 || a.numel() == 0) {
      Kernels::matmul(out, a, b, accumulate);
    } else if (is_bf16 ? table_.multiplies_bf16 || !has_bf16_products_ : own_products_) {
      table_.multiply(multiply_call(out, a, b, accumulate));
    } else if (out.scalar_type() == a.scalar_type()) {
      Kernels::matmul(out, a, b, accumulate);
    } else {
      multiply_into_fp32(out, a, b, accumulate);
    }
  }

 private:
  simd::Table table_ = simd::best_table();
  bool has_bf16_products_ = simd::has_bf16_products();
  bool own_products_ = own_products_are_best(table_.lanes);
};

}  // namespace

std::unique_ptr<Kernels> fused_cpu_kernels() { return std::make_unique<CpuKernels>(); }

}  // namespace keel
