// Mixtral: Mistral with experts in place of each MLP.
#include "model/family.h"

namespace keel {

ModelSpec read_mixtral(const ConfigReader& config) {
  ModelSpec spec = read_llama_shape(
      config, {.context = 131072, .kv_heads = 8, .norm_eps = 1e-5, .rope = {.default_theta = 1e6}});
  ExpertsSpec experts = read_experts(config, {.count = 8, .top_k = 2}, spec);
  experts.expert_modules = {"w1", "w3", "w2"};
  spec.names.renamed = {{".block_sparse_moe.", ".mlp."}};
  spec.names.usual_form.older_names = true;
  for (BlockSpec& block : spec.blocks) {
    block.attention().window = config.size("sliding_window", 0);
    block.feed_forward.sublayer = experts;
  }
  return spec;
}

}  // namespace keel
