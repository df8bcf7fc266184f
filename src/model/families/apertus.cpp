// Apertus: Llama with a norm of each head's query and key, and an MLP that has xIELU and no gate.
#include "model/family.h"

namespace keel {

ModelSpec read_apertus(const ConfigReader& config) {
  const bool has_xielu = config.text("hidden_act", "xielu") == "xielu";
  const RopeKeys rope{.default_theta = 12e6,
                      .default_parameters = R"({"rope_type": "llama3", "rope_theta": 12e6, "factor": 8,
      "original_max_position_embeddings": 8192, "low_freq_factor": 1, "high_freq_factor": 4})"};
  ModelSpec spec = read_llama_shape(has_xielu ? config.with({{"hidden_act", nullptr}}) : config,
                                    {.context = 65536, .norm_eps = 1e-5, .rope = rope, .padding_id = 3});
  read_layer_types(config, 0, spec);
  add_head_norms(spec);
  for (BlockSpec& block : spec.blocks) {
    block.mixer.pre_norm = spec.final_norm.of("attention_layernorm");
    block.feed_forward.pre_norm = spec.final_norm.of("feedforward_layernorm");
    block.attention().qkv_bias = block.attention().out_bias = config.flag("attention_bias", false);
    block.mlp().gated = false;
    if (has_xielu) block.mlp().xielu_module = "mlp.act_fn";
  }
  return spec;
}

}  // namespace keel
