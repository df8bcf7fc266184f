// Writes a model as the one file that llama.cpp loads.
#pragma once

#include <memory>

#include "model/export/gguf/architecture.h"
#include "model/weights/weight_source.h"
#include "run/card/model_card.h"
#include "text/tokenizer/tokenizer.h"

namespace keel::gguf {

class File {
 public:
  // `folder` has the config.json of `spec`, and `tokenizer`. Refuses what llama.cpp cannot represent.
  File(const Path& folder, const ModelSpec& spec, const Tokenizer& tokenizer, TensorType matrices);

  // The file's size, but for a few kilobytes.
  int64_t bytes() const;
  // Holds a few megabytes of weights at a time. `out` appears only when it is whole.
  void write(const WeightSource& weights, const ModelCard& card, const Path& out) const;
  // `weights` as the file stores them. They and this object must outlive the result.
  std::unique_ptr<WeightSource> rounded(const WeightSource& weights) const;

 private:
  std::string header(const ModelCard& card) const;

  TensorType matrices_;
  Architecture architecture_;
  Metadata tokenizer_;
  bool strips_like_phi3_;
};

}  // namespace keel::gguf
