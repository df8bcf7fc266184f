// Qwen3-VL with experts, whose text model always makes a token's weights sum to 1.
#include "model/family.h"

namespace keel {

ModelSpec read_qwen3_vl_moe(const ConfigReader& config) {
  const ConfigReader text = read_text_config(config)
                                .with_defaults({{"rope_theta", 5e5},
                                                {"max_position_embeddings", 128000},
                                                {"num_key_value_heads", 16},
                                                {"moe_intermediate_size", 1408},
                                                {"num_experts_per_tok", 4}})
                                .with({{"use_sliding_window", false}, {"norm_topk_prob", true}});
  return read_wrapped(config, text, "qwen3_moe");
}

}  // namespace keel
