// Every trained tensor of a model. The table alone drives loading, initialisation, saving and memory
// estimates.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/model_spec.h"

namespace keel {

// What a side of a tensor runs over, which says how tensor parallelism may cut it.
enum class Extent : uint8_t {
  kWhole,
  kOneHead,  // whole too, but each rank applies it to its own heads
  kQueryHeads,
  kKeyValueHeads,
  kMlp,
  kVocabulary,
  kLoraRank,  // whole, but each rank applies it to its own share of the matrix that it adapts
  kTokens,    // an adapter's tokens, each with its share of the vocabulary
};

// Where a part lies in a Hugging Face folder.
struct HubPlace {
  std::string name;
  std::vector<int64_t> shape;  // of the whole stored tensor
  int64_t first_row = 0;       // of the part within it, once it is turned the right way
  bool transposed = false;
};

// A tensor as checkpoints know it, whatever it is fused with. A matrix is [out, in]; a vector is one column.
struct Part {
  std::string name;  // "blocks.3.query.weight"
  int64_t rows = 0;
  int64_t columns = 1;
  double init_mean = 0;
  double init_std = 0;
  HubPlace hub;
  Extent row_extent = Extent::kWhole;
  Extent column_extent = Extent::kWhole;

  // Hugging Face's name of the module that it belongs to.
  std::string module() const { return hub.name.substr(0, hub.name.rfind('.')); }
};

// A tensor as the engine computes with it: its parts, one below the other.
struct Parameter {
  std::string name;   // "blocks.3.qkv.weight"
  int64_t layer = 0;  // 0 is the embedding, then come the blocks, then the head
  bool is_matrix = false;
  std::vector<Part> parts;
  bool frozen = false;  // it has no gradient and no optimizer state, and checkpoints leave it out
  bool is_adapter = false;

  int64_t rows() const;
  int64_t columns() const { return parts.front().columns; }
  int64_t size() const { return rows() * columns(); }
};

inline int64_t head_layer(const ModelSpec& spec) { return std::ssize(spec.blocks) + 1; }

// In the order of the forward pass. A tied head has no entry: it uses the embedding's. An adapter's
// parameters follow the matrix that they adapt; adapter_table.h describes them.
std::vector<Parameter> parameter_table(const ModelSpec& spec);
std::vector<Part> all_parts(const ModelSpec& spec);
int64_t count_parameters(const ModelSpec& spec);
// The same of what is not frozen.
std::vector<Part> trained_parts(const ModelSpec& spec);
int64_t count_trained(const ModelSpec& spec);

// Floating-point operations to train on one token, with attention over `seq_len` positions counted in full.
double training_flops_per_token(const ModelSpec& spec, int64_t seq_len);

}  // namespace keel
