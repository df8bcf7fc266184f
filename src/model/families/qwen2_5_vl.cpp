// Qwen2.5-VL, whose text model is a Qwen2. Older configs describe it at their top level.
#include "model/family.h"

namespace keel {

ModelSpec read_qwen2_5_vl(const ConfigReader& config) {
  const ConfigReader text = config.object("text_config").value_or(config);
  ModelSpec spec = read_wrapped(config,
                                text.with_defaults({{"rope_theta", 1e6},
                                                    {"rms_norm_eps", 1e-5},
                                                    {"max_window_layers", 80},
                                                    {"num_key_value_heads", 8}}),
                                "qwen2");
  spec.tied |= text.flag("tie_word_embeddings", false);
  spec.names.stored_prefix = "model.";
  return spec;
}

}  // namespace keel
