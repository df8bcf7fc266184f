// The fused CPU kernels on plain memory. kernels.h says what each computes. No result depends on the thread
// count.
#pragma once

#include <cstdint>
#include <span>

#include "engine/kernels/settings.h"
#include "model/model_spec.h"

namespace keel::simd {

// Rows of fp32 or bf16 numbers. One with no data stands for an undefined tensor.
struct Matrix {
  void* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;
  bool is_bf16 = false;

  int64_t number_bytes() const { return is_bf16 ? 2 : 4; }
  void* row(int64_t index) const { return static_cast<char*>(data) + index * stride * number_bytes(); }
  Matrix part(int64_t first_row, int64_t row_count, int64_t first_column, int64_t column_count) const {
    return {static_cast<char*>(row(first_row)) + first_column * number_bytes(), row_count, column_count,
            stride, is_bf16};
  }
};

// A factor of a product, with a column for each term of the sums. Memory holds it or its transpose.
struct Operand {
  Matrix stored;
  bool is_transposed;

  int64_t rows() const { return is_transposed ? stored.columns : stored.rows; }
  int64_t depth() const { return is_transposed ? stored.rows : stored.columns; }
  Operand part(int64_t first_row, int64_t row_count, int64_t first_term, int64_t terms) const {
    return {is_transposed ? stored.part(first_term, terms, first_row, row_count)
                          : stored.part(first_row, row_count, first_term, terms),
            is_transposed};
  }
};

// out = a b^T, or out += a b^T. The sums are fp32 until they are complete.
struct MultiplyCall {
  Matrix out;
  Operand a, b;
  bool accumulate;

  MultiplyCall part(int64_t row, int64_t rows, int64_t column, int64_t columns) const {
    return {out.part(row, rows, column, columns), a.part(row, rows, 0, a.depth()),
            b.part(column, columns, 0, a.depth()), accumulate};
  }
};

// The most rows that multiply_few_rows takes.
inline constexpr int64_t kFewRows = 64;

struct NormCall {
  Matrix x, weight, bias;
  bool centred;
  float eps;
  float weight_offset;
};

struct AttentionCall {
  Matrix query, key, value, out;
  float* log_sum_exp;
  std::span<const int64_t> offsets, key_offsets;
  AttentionShape shape;
};

struct PagedCall {
  Matrix query, key, value, out;
  float* log_sum_exp;
  const int64_t *slots, *spans;
  AttentionShape shape;
};

struct AttentionGradients {
  Matrix out, query, key, value;
  float* workspace;  // [2, heads, keys, padded_head_dim]
};

constexpr int64_t padded_head_dim(int64_t head_dim) { return (head_dim + 15) / 16 * 16; }

struct ConvCall {
  Matrix x, weight;
  const int64_t* positions;
};

// Also used for their gradients.
struct DeltaRuleRows {
  Matrix query, key, value, beta, log_decay, out;
};

struct DeltaRuleCall {
  DeltaRuleRows rows;
  const int64_t* positions;
  DeltaRuleShape shape;
};

struct DropoutCall {
  const int64_t* token_keys;  // null for none
  uint32_t site_key;
  uint32_t threshold;
};

struct AdamCall {
  float *weight, *gradient, *moment1, *moment2;
  Matrix rounded;
  int64_t size;
  float gradient_scale;
};

struct Table {
  const char* instructions;
  int64_t lanes;
  bool multiplies_bf16;  // `multiply` has instructions for bf16 factors, and need not widen them
  void (*multiply)(const MultiplyCall& call);
  void (*multiply_few_rows)(const Matrix& out, const Matrix& x, const Matrix& weight, bool accumulate);
  void (*multiply_many)(std::span<const MultiplyCall> calls);
  void (*norm_forward)(const NormCall& call, const Matrix& y);
  void (*norm_backward)(const NormCall& call, const Matrix& gradient, const Matrix& skip,
                        float* weight_gradient, float* bias_gradient);
  void (*rope)(const Matrix& x, const Matrix& rotation, int64_t head_dim, bool backward);
  void (*scaled_dot_product_attention)(const AttentionCall& call);
  void (*scaled_dot_product_attention_backward)(const AttentionCall& call,
                                                const AttentionGradients& gradients);
  void (*paged_attention)(const PagedCall& call);
  void (*causal_conv1d)(const ConvCall& call, const Matrix& y);
  void (*causal_conv1d_backward)(const ConvCall& call, const Matrix& gradient, const Matrix& x_gradient,
                                 float* weight_gradient);
  void (*gated_delta_rule)(const DeltaRuleCall& call, float* state);
  void (*gated_delta_rule_backward)(const DeltaRuleCall& call, const DeltaRuleRows& gradients);
  // Backward if `sums` is not null, and then `out` comes as its gradient.
  void (*xielu)(const Matrix& x, const Matrix& out, const float* coefficients, float* sums);
  void (*activation_forward)(const Matrix& gate_up, const Matrix& out, Activation activation);
  void (*activation_backward)(const Matrix& gradient, const Matrix& gate_up, Activation activation);
  // Backward if `weights_gradient` is not null, likewise.
  void (*expert_activation)(const Matrix& gate_up, const Matrix& out, const float* weights,
                            const Gating& gating, float* weights_gradient);
  void (*sum_rows)(const Matrix& rows, const int64_t* places, int64_t places_a_row, const Matrix& out);
  void (*dropout_add)(const Matrix& branch, const Matrix& residual, float scale, const DropoutCall& dropout);
  void (*log_sum_exp)(const Matrix& logits, float scale, float* out);
  void (*cross_entropy_backward)(const Matrix& logits, const float* log_sum_exp, const int64_t* labels,
                                 float scale, float weight, bool is_tanh);
  double (*sum_squares)(const float* x, int64_t size);
  uint32_t (*adamw)(const AdamCall& call, const AdamStep& step);
  // With `of_columns`, x is the transpose of the matrix that is meant.
  void (*probe_rows)(const Matrix& x, bool of_columns, const float* vector, float* products, float* squares);
};

// For the best instruction set that this processor has.
Table best_table();
// Whether it has instructions for bf16 products.
bool has_bf16_products();

}  // namespace keel::simd
