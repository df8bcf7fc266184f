// Qwen3 with experts in place of all or some of its MLPs.
#include <algorithm>

#include "model/family.h"

namespace keel {

ModelSpec read_qwen3_moe(const ConfigReader& config) {
  ModelSpec spec = read_llama_shape(config.with_defaults({{"intermediate_size", 6144}}),
                                    {.context = 32768, .kv_heads = 4});
  add_head_norms(spec);
  ExpertsSpec experts = read_experts(config, {.count = 128, .top_k = 8}, spec);
  experts.size = config.size("moe_intermediate_size", 768);
  experts.router.normalizes = config.flag("norm_topk_prob", false);
  const std::vector<double> dense = config.numbers("mlp_only_layers");
  const int64_t period = config.size("decoder_sparse_step", 1);
  for (int64_t i = 0; BlockSpec& block : spec.blocks) {
    block.attention().qkv_bias = block.attention().out_bias = config.flag("attention_bias", false);
    block.attention().window = config.flag("use_sliding_window", false) ? read_window(config) : 0;
    if (std::ranges::count(dense, i) == 0 && (i + 1) % period == 0) block.feed_forward.sublayer = experts;
    ++i;
  }
  return spec;
}

}  // namespace keel
