// The model families. Each fills in a spec from config.json, with the defaults that transformers gives it.
#pragma once

#include "model/config_reader.h"
#include "model/model_spec.h"

namespace keel {

ModelSpec read_llama(const ConfigReader& config);
ModelSpec read_mistral(const ConfigReader& config);
ModelSpec read_qwen2(const ConfigReader& config);
ModelSpec read_qwen3(const ConfigReader& config);
ModelSpec read_granite(const ConfigReader& config);
ModelSpec read_gpt2(const ConfigReader& config);

inline constexpr int64_t kMaxBlocks = 4096;
inline constexpr int64_t kMaxHeads = 4096;
inline constexpr int64_t kMaxHeadDim = 4096;

Activation read_activation(const ConfigReader& config, const std::string& key, const std::string& fallback);

}  // namespace keel
