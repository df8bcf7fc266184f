#include "model/model_spec.h"

#include <map>

#include "base/error.h"
#include "base/json.h"
#include "base/suggest.h"
#include "model/families/families.h"

namespace keel {
namespace {

template <class Value>
Value choose(const ConfigReader& config, const std::string& key, const std::string& name,
             const std::map<std::string, Value>& choices) {
  if (const auto found = choices.find(name); found != choices.end()) return found->second;
  std::vector<std::string> names;
  names.reserve(choices.size());
  for (const auto& choice : choices) names.push_back(choice.first);
  config.refuse_value(key, "is not supported; use a model with " + list_choices(names));
}

// Settings that change the mathematics in any family.
void check_general_settings(const ConfigReader& config) {
  config.require_neutral("quantization_config", "null", "quantized weights");
  config.require_neutral("pruned_heads", "{}", "pruned attention heads");
  config.require_neutral("is_causal", "true", "attention to later tokens");
  config.require_neutral("per_layer_config", "{}", "settings that differ between layers");
  config.require_neutral("attention_chunk_size", "null", "chunked attention");
  config.require_neutral("dual_chunk_attention_config", "null", "dual chunk attention");
  config.require_neutral("attn_logit_softcapping", "null", "capped attention scores");
  config.require_neutral("final_logit_softcapping", "null", "capped logits");
  config.require_neutral("clip_qkv", "null", "clipped queries, keys and values");
  for (const char* key : {"num_experts", "num_local_experts"})
    config.require_neutral(key, "0", "a mixture of experts");
}

}  // namespace

Activation read_activation(const ConfigReader& config, const std::string& key, const std::string& fallback) {
  return choose<Activation>(config, key, config.text(key, fallback),
                            {{"silu", Activation::kSilu},
                             {"swish", Activation::kSilu},
                             {"gelu", Activation::kGelu},
                             {"gelu_new", Activation::kGeluTanh},
                             {"gelu_fast", Activation::kGeluTanh},
                             {"gelu_pytorch_tanh", Activation::kGeluTanh},
                             {"relu", Activation::kRelu}});
}

ModelSpec parse_model_spec(const Json& config, const Path& file) {
  const ConfigReader reader(config, file);
  const std::string family = reader.text("model_type");
  const auto read = choose<ModelSpec (*)(const ConfigReader&)>(reader, "model_type", family,
                                                               {{"llama", read_llama},
                                                                {"mistral", read_mistral},
                                                                {"qwen2", read_qwen2},
                                                                {"qwen3", read_qwen3},
                                                                {"granite", read_granite},
                                                                {"gpt2", read_gpt2}});
  check_general_settings(reader);
  ModelSpec spec = read(reader);
  spec.family = family;

  // Keeps every count of bytes within 64 bits.
  constexpr double kMaxParameters = 1e14;
  const auto block_width = static_cast<double>(3 * spec.mlp_size + 4 * spec.heads * spec.head_dim);
  const double rows =
      block_width * static_cast<double>(spec.blocks.size()) + static_cast<double>(2 * spec.vocab_size);
  if (rows * static_cast<double>(spec.hidden_size) > kMaxParameters) {
    refuse("{}: these sizes give over {:g} parameters, the most that Keel handles; check them", file,
           kMaxParameters);
  }
  return spec;
}

ModelSpec load_model_spec(const Path& folder) {
  const Path file = folder / "config.json";
  if (!fs::exists(file)) {
    refuse("{} has no config.json; name a folder that save_pretrained() wrote, or a model on the hub",
           folder);
  }
  return parse_model_spec(read_json_object(file), file);
}

}  // namespace keel
