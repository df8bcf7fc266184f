// A model as one of llama.cpp's architectures: its settings, and its tensors under llama.cpp's names.
#pragma once

#include <string>
#include <vector>

#include "model/export/gguf/metadata.h"
#include "model/export/gguf/tensor_type.h"
#include "model/parameter_table.h"

namespace keel::gguf {

// The first rows of a part.
struct Rows {
  Part part;
  int64_t count = 0;
  float scale = 1;  // multiplies them
  // Unless 0, heads have this many rows, and rows i and i + half of each are stored side by side.
  int64_t paired_head = 0;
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
  std::vector<Tensor> tensors;
};

// Keeps the first `tokens` rows of the embedding and the head. Refuses, by its key in `config_file`, a
// setting that llama.cpp cannot follow.
Architecture describe_architecture(const ModelSpec& spec, const Path& config_file, int64_t tokens,
                                   TensorType matrices);

}  // namespace keel::gguf
