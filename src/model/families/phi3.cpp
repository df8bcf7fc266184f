// Phi-3 and Phi-4: Llama with fused tensors, RoPE on part of each head, and LongRoPE.
#include "model/family.h"

namespace keel {

ModelSpec read_phi3(const ConfigReader& config) {
  ModelSpec spec =
      read_llama_shape(config.with_defaults({{kOriginalContext, 4096}}),
                       {.context = 4096,
                        .norm_eps = 1e-5,
                        .rope = {.fraction = kRopeFraction, .has_longrope = true, .can_be_scaled = false},
                        .padding_id = 32000});
  for (BlockSpec& block : spec.blocks) {
    AttentionSpec& attention = block.attention();
    attention.query_module = attention.key_module = attention.value_module = "self_attn.qkv_proj";
    attention.window = config.size("sliding_window", 0);
    block.mlp().gate_module = block.mlp().up_module = "mlp.gate_up_proj";
  }
  return spec;
}

}  // namespace keel
