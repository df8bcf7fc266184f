// OLMoE: Llama with experts, and with norms of the queries and keys over all heads.
#include "model/family.h"

namespace keel {

ModelSpec read_olmoe(const ConfigReader& config) {
  ModelSpec spec = read_llama_shape(config, {.context = 4096, .norm_eps = 1e-5, .padding_id = 1});
  add_spanning_norms(config, spec);
  ExpertsSpec experts = read_experts(config, {.count = 64, .top_k = 8, .balance = 0.01}, spec);
  experts.router.normalizes = config.flag("norm_topk_prob", false);
  for (BlockSpec& block : spec.blocks) block.feed_forward.sublayer = experts;
  return spec;
}

}  // namespace keel
