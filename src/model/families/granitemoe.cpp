// Granite with experts in place of each MLP.
#include "model/family.h"

namespace keel {

ModelSpec read_granitemoe(const ConfigReader& config) {
  ModelSpec spec = read_family(config.with({{"model_type", "granite"}}));
  spec.text_family.clear();
  ExpertsSpec experts =
      read_experts(config, {.count = 8, .top_k = 2, .count_key = "num_local_experts"}, spec);
  experts.router.module = "block_sparse_moe.router";
  experts.module = "block_sparse_moe.experts";
  experts.expert_modules.clear();
  spec.names.renamed = {{".input_linear.weight", ".experts.gate_up_proj"},
                        {".output_linear.weight", ".experts.down_proj"},
                        {".router.layer.", ".router."}};
  spec.names.usual_form = {.older_names = true};
  for (BlockSpec& block : spec.blocks) block.feed_forward.sublayer = experts;
  return spec;
}

}  // namespace keel
