#include "model/model_spec.h"

#include "base/error.h"
#include "base/json.h"
#include "model/config_reader.h"
#include "model/parameter_table.h"

namespace keel {

// The build writes a KEEL_FAMILY line for each file in families/.
#define KEEL_FAMILY(name) ModelSpec read_##name(const ConfigReader& config);
#include "families.inc"
#undef KEEL_FAMILY

namespace {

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

ModelSpec parse_model_spec(const Json& config, const Path& file) {
  const ConfigReader reader(config, file);
  const auto read = reader.choice<ModelSpec (*)(const ConfigReader&)>("model_type", {},
                                                                      {
#define KEEL_FAMILY(name) {#name, read_##name},
#include "families.inc"  // NOLINT(readability-duplicate-include)
#undef KEEL_FAMILY
                                                                      });
  check_general_settings(reader);
  ModelSpec spec = read(reader);
  spec.family = reader.text("model_type");

  // Keeps every count of bytes within 64 bits.
  constexpr double kMaxParameters = 1e14;
  if (block_matmul_size(spec) + 2.0 * spec.vocab_size * spec.hidden_size > kMaxParameters) {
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
