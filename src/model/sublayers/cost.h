// What a sublayer computes, keeps and sends, for one token on one tensor rank. The memory ledger, the planner
// and MFU know a sublayer only by this, and engine/layers/description_test.cpp holds the engine to it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

namespace keel {

// A matrix multiplication with a weight. Training takes two more of that size, for the two gradients.
struct Matmul {
  int64_t inputs = 0;
  int64_t outputs = 0;
  // A grouped one has a weight for each of the rank's experts, and together they take `rows` rows a token.
  int64_t experts = 0;
  double rows = 1;
  bool is_fp32 = false;  // in any precision

  int64_t size() const { return std::llround(rows * static_cast<double>(inputs * outputs)); }
  bool operator==(const Matmul&) const = default;
};

// A call of scaled_dot_product_attention.
struct AttentionShape {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t window = 0;  // how many positions a query sees, itself included; 0 for all
  double scale = 1;
  int64_t value_padding = 0;  // how many of a head's values are zeros that only fill it up
};

// A call of gated_delta_rule. Neighbouring value heads share a key head.
struct DeltaRuleShape {
  int64_t key_heads = 0;
  int64_t value_heads = 0;
  int64_t key_dim = 0;
  int64_t value_dim = 0;

  // Multiply-adds of a token: it reads each head's state by its key and by its query, and writes it once.
  int64_t size() const { return 3 * value_heads * key_dim * value_dim; }
};

// The size of some tensors, as counts of their numbers.
struct Footprint {
  int64_t numbers = 0;  // in the run's precision
  int64_t floats = 0;   // always in fp32

  int64_t bytes(int64_t number_bytes) const { return numbers * number_bytes + floats * 4; }
  bool empty() const { return numbers == 0 && floats == 0; }
  Footprint operator+(const Footprint& other) const {
    return {numbers + other.numbers, floats + other.floats};
  }
};

// The largest in fp32, where both counts weigh the same.
inline Footprint largest(std::initializer_list<Footprint> sizes) {
  return std::ranges::max(sizes, {}, [](const Footprint& size) { return size.bytes(4); });
}

// A sublayer runs in two halves. The first projects its input, and is what selective recomputation repeats.
// The second ends in the output projections.
struct SublayerCost {
  std::vector<Matmul> input_projections;
  std::optional<AttentionShape> attention;
  std::optional<DeltaRuleShape> delta_rule;
  std::vector<Matmul> output_projections;
  // The numbers that its other kernels read and write.
  int64_t pointwise_forward = 0;
  int64_t pointwise_backward = 0;
  // Summed over the tensor group in the first half, and again in the backward pass.
  Footprint all_reduced;
  Footprint output_reduced;  // and in the second half alone
  // Sent over the expert group in each half. Their gradients go the other way.
  Footprint dispatched, combined;
  int64_t side_stream = 0;  // the numbers that it leaves there for later blocks

  Footprint decided;          // what the first half leaves, and no recomputation repeats
  Footprint projected;        // what else it leaves
  Footprint project_scratch;  // and what it takes on top meanwhile
  Footprint kept;             // what the second half leaves for the backward pass
  Footprint forward_scratch;  // and what it holds until the output is made
  Footprint backward_kept;    // what backward_input makes and leaves for backward_weight
  Footprint backward_scratch;
  Footprint weight_scratch;  // of backward_weight
  Footprint backward_freed;  // of what the forward pass left, once backward_input is done with it
  // What both passes take on top on an accelerator, where some of its kernels have only their portable form.
  Footprint portable_scratch;
};

}  // namespace keel
