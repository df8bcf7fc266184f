// OLMo 3: OLMo 2 with a window in three layers of four, and RoPE that is scaled only in the others.
#include "model/family.h"

namespace keel {

ModelSpec read_olmo3(const ConfigReader& config) {
  ModelSpec spec = read_llama_shape(
      config,
      {.norm_eps = 1e-5, .rope = {.default_theta = 5e5, .default_sliding_theta = 5e5}, .padding_id = 1});
  make_olmo(config, spec);
  set_sliding_layers(config, read_layer_pattern(config, kSlidingAttention, 4, spec), read_window(config),
                     spec);
  return spec;
}

}  // namespace keel
