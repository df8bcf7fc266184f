// Qwen 3.5 with experts, and a gated shared one, in place of each MLP.
#include "model/family.h"

namespace keel {

ModelSpec read_qwen3_5_moe_text(const ConfigReader& config) {
  ModelSpec spec = read_family(config.with_defaults({{"num_key_value_heads", 2}})
                                   .with({{"model_type", "qwen3_5_text"},
                                          {"intermediate_size", config.size("moe_intermediate_size", 512)}}));
  spec.text_family.clear();
  ExpertsSpec experts = read_experts(config, {.count = 256, .top_k = 8}, spec);
  experts.shared = shared_expert(spec.blocks[0].mlp(), config.size("shared_expert_intermediate_size", 512),
                                 "mlp.shared_expert");
  experts.shared_gate_module = "mlp.shared_expert_gate";
  for (BlockSpec& block : spec.blocks) block.feed_forward.sublayer = experts;
  return spec;
}

}  // namespace keel
