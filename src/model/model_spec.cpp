#include "model/model_spec.h"

#include "base/error.h"
#include "base/json.h"
#include "model/family.h"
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
  config.require_neutral("attention_chunk_size", "null", "chunked attention");
  config.require_neutral("dual_chunk_attention_config", "null", "dual chunk attention");
  config.require_neutral("attn_logit_softcapping", "null", "capped attention scores");
  config.require_neutral("clip_qkv", "null", "clipped queries, keys and values");
  config.require_neutral("num_local_experts", "0", "a mixture of experts");
  config.require_neutral("num_experts", "0", "a mixture of experts");
}

}  // namespace

std::string HubNames::loaded(const std::string& stored) const {
  for (const std::string& spelling : {head, stored_head}) {
    if (!spelling.empty() && stored.starts_with(spelling + ".")) return head + stored.substr(spelling.size());
  }
  // One prefix may begin with the other.
  size_t length = 0;
  for (const std::string& spelling : {prefix, stored_prefix}) {
    if (stored.starts_with(spelling)) length = std::max(length, spelling.size());
  }
  return prefix + stored.substr(length);
}

ModelSpec read_family(const ConfigReader& config) {
  const auto read = config.choice<ModelSpec (*)(const ConfigReader&)>(
      "model_type", {},
      {
#define KEEL_FAMILY(name) {#name, read_##name},
#include "families.inc"  // NOLINT(readability-duplicate-include)
#undef KEEL_FAMILY
      },
      ". CONTRIBUTING.md, in Keel's source, says how to add a family");
  check_general_settings(config);
  ModelSpec spec = read(config);
  spec.family = config.text("model_type");
  if (spec.text_family.empty()) spec.text_family = spec.family;
  if (spec.logit_cap == 0) config.require_neutral("final_logit_softcapping", "null", "capped logits");
  return spec;
}

ModelSpec parse_model_spec(const Json& config, const Path& file) {
  ModelSpec spec = read_family(ConfigReader(config, file));

  // Keeps every count of bytes within 64 bits.
  constexpr double kMaxParameters = 1e14;
  if (block_matmul_size(spec) + (2.0 * spec.hidden_size + spec.per_layer_width()) * spec.vocab_size +
          1.0 * spec.per_layer_width() * spec.hidden_size >
      kMaxParameters) {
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
