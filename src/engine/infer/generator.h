// Continues a text, a token at a time.
#pragma once

#include "engine/infer/sampling.h"
#include "engine/model/model.h"

namespace keel {

class Generator {
 public:
  // Only ids below `vocabulary` are chosen: a model's further rows are padding, and have no text.
  Generator(const Model& model, std::vector<TokenId> prompt, const Sampling& sampling, uint64_t seed,
            int64_t vocabulary);

  TokenId next();

 private:
  const Model& model_;
  std::vector<TokenId> text_;
  Sampling sampling_;
  uint64_t key_;
  int64_t vocabulary_;
  DecodingCache cache_;
};

}  // namespace keel
