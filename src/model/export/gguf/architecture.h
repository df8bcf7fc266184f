// A model as one of llama.cpp's architectures: its settings, and its tensors under llama.cpp's names.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "model/export/gguf/metadata.h"
#include "model/export/gguf/tensor_type.h"
#include "model/parameter_table.h"

namespace keel::gguf {

// Takes numbers as one grid after another, whose cells are runs of `run` numbers, and transposes each grid.
struct Shuffle {
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t run = 1;

  int64_t size() const { return rows * columns * run; }
  Shuffle inverse() const { return {columns, rows, run}; }
};

// Consecutive rows of a part, and what is done to them, in this order.
struct Rows {
  Part part;
  int64_t first = 0;
  int64_t count = 0;
  bool adds_one = false;
  bool is_log_rate = false;  // x becomes -exp(x)
  float scale = 1;
  Shuffle shuffle;  // of whole rows, or within each row
};

struct Tensor {
  std::string name;
  std::vector<int64_t> shape;  // the length of a row comes first
  TensorType type = TensorType::kF32;
  std::vector<Rows> rows;       // one below the other
  std::vector<float> constant;  // the numbers of a tensor that has no parts
};

struct Architecture {
  std::string name;
  Metadata settings;
  std::map<std::string, std::vector<Part>> learned_settings;  // keys that list a weight for each block
  std::vector<Tensor> tensors;
};

// Keeps the first `tokens` rows of the embedding and the head. Refuses, by its key in `config_file`, a
// setting that llama.cpp cannot follow.
Architecture describe_architecture(const ModelSpec& spec, const Path& config_file, int64_t tokens,
                                   TensorType matrices);

}  // namespace keel::gguf
