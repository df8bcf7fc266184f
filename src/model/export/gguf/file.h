// Writes a model as the one file that llama.cpp loads.
#pragma once

#include <memory>
#include <optional>

#include "model/export/gguf/architecture.h"
#include "model/weights/weight_source.h"
#include "text/tokenizer/tokenizer.h"

namespace keel::gguf {

// What the file's general.* keys say of the model. An empty licence or commit is left out.
struct Card {
  std::string name;
  std::string description;
  std::vector<std::string> tags;
  std::string license;
  std::string license_name;
  std::string license_link;
  std::optional<std::string> base_model;  // unset if it was trained from random weights
  std::string base_commit;
};

class File {
 public:
  // `folder` has the config.json of `spec`, and `tokenizer`. Refuses what llama.cpp cannot represent.
  File(const Path& folder, const ModelSpec& spec, const Tokenizer& tokenizer, TensorType matrices);

  // The file's size, but for a few kilobytes.
  int64_t bytes() const;
  // Each thread holds a few megabytes of weights at a time. `out` appears only when it is whole.
  void write(const WeightSource& weights, const Card& card, const Path& out, int64_t threads) const;
  // `weights` as the file stores them. They and this object must outlive the result.
  std::unique_ptr<WeightSource> rounded(const WeightSource& weights) const;

 private:
  std::string header(const WeightSource& weights, const Card& card) const;

  TensorType matrices_;
  Architecture architecture_;
  Metadata tokenizer_;
  bool strips_like_phi3_;
};

}  // namespace keel::gguf
