// A model's parameters as the tensors that one of llama.cpp's architectures loads.
#pragma once

#include "model/export/gguf/architecture.h"
#include "model/export/gguf/dialect.h"

namespace keel::gguf {

// Fills the tensors and the learned settings of `out`.
void add_tensors(const ModelSpec& spec, const Dialect& dialect, const Rotary& rotary, int64_t tokens,
                 TensorType matrices, Architecture& out);

}  // namespace keel::gguf
