// Rotary positions in llama.cpp's terms.
#pragma once

#include <string>
#include <vector>

#include "model/model_spec.h"

namespace keel::gguf {

struct Rotary {
  double theta = 0;
  std::string scaling;  // "linear", "yarn", or empty
  double factor = 1;
  double amplitude = 1;              // beyond what `scaling` gives
  std::vector<float> divisors;       // of each unscaled frequency, where `scaling` cannot give them
  std::vector<float> long_divisors;  // LongRoPE's second table
};

// Of the layers without a window.
Rotary describe_rotary(const ModelSpec& spec, const Path& config_file);
bool is_unscaled(const RopeSpec& rope);

}  // namespace keel::gguf
