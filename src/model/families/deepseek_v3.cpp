// DeepSeek-V3: latent attention, and after a few dense layers, shared experts and others that are chosen
// within groups by sigmoid scores.
#include <fmt/format.h>

#include <cmath>

#include "model/family.h"

namespace keel {
namespace {

LatentAttentionSpec read_latent_attention(const ConfigReader& config, const ModelSpec& spec) {
  const AttentionSpec& grouped = spec.blocks[0].attention();
  const char* rank_key = "q_lora_rank";
  LatentAttentionSpec latent{
      .heads = grouped.heads,
      .query_rank = config.size(rank_key, config.has(rank_key) ? 0 : 1536),
      .kv_rank = config.size("kv_lora_rank", 512),
      .rope_dim = grouped.head_dim,
      .plain_dim = config.integer("qk_nope_head_dim", 1, kMaxHeadDim, 128),
      .value_dim = config.integer("v_head_dim", 1, kMaxHeadDim, 128),
      .rotates_neighbours = config.flag("rope_interleave", !config.has("rope_interleave")),
      .bias = config.flag("attention_bias", false),
      // transformers does not give these norms rms_norm_eps.
      .norm = {NormKind::kRms, 1e-6},
      .module = "self_attn"};
  latent.scale = 1 / std::sqrt(static_cast<double>(latent.plain_dim + latent.rope_dim));
  const std::optional<ConfigReader> rope = find_rope_parameters(config, spec.rope_keys);
  if (rope && rope->is_nonzero("mscale_all_dim") &&
      rope->text("rope_type", rope->text("type", "default")) != "default") {
    latent.scale *= std::pow(
        1 + 0.1 * rope->number("mscale_all_dim") * std::log(std::max(rope->number("factor"), 1.0)), 2);
  }
  return latent;
}

ExpertsSpec read_grouped_experts(const ConfigReader& config, ModelSpec& spec) {
  config.require_neutral("scoring_func", R"("sigmoid")", "other scores than sigmoids in this family");
  config.require_neutral("moe_layer_freq", "1", "dense layers between those with experts in this family");
  ExpertsSpec experts = read_experts(config.with({{"router_aux_loss_coef", nullptr}}),
                                     {.count = 256, .top_k = 8, .count_key = "n_routed_experts"}, spec);
  experts.size = config.size("moe_intermediate_size", 2048);
  if (const int64_t shared = config.integer("n_shared_experts", 0, kMaxExperts, 1); shared > 0)
    experts.shared = shared_expert(spec.blocks[0].mlp(), shared * experts.size, "mlp.shared_experts");
  RouterSpec& router = experts.router;
  router.normalizes = config.flag("norm_topk_prob", !config.has("norm_topk_prob"));
  router.scale = config.number("routed_scaling_factor", 2.5);
  router.selection_bias_tensor = "mlp.gate.e_score_correction_bias";
  router.groups = config.size("n_group", 8);
  router.top_groups = config.size("topk_group", 4);
  if (experts.count % router.groups != 0 || experts.count < 2 * router.groups)
    config.refuse_value("n_group",
                        fmt::format("must divide the {} experts into groups of at least 2", experts.count));
  if (router.top_groups > router.groups ||
      router.top_groups * experts.count < experts.top_k * router.groups) {
    config.refuse_value("topk_group",
                        fmt::format("must be at most the {} groups, and leave {} experts to choose from",
                                    router.groups, experts.top_k));
  }
  return experts;
}

}  // namespace

ModelSpec read_deepseek_v3(const ConfigReader& config) {
  ModelSpec spec = read_llama_shape(
      config.with({{"head_dim", config.size("qk_rope_head_dim", 64)}, {"num_key_value_heads", nullptr}}),
      {.context = 4096});
  const LatentAttentionSpec attention = read_latent_attention(config, spec);
  const ExpertsSpec experts = read_grouped_experts(config, spec);
  const int64_t dense = config.integer("first_k_dense_replace", 0, kMaxBlocks, 3);
  for (int64_t i = 0; BlockSpec& block : spec.blocks) {
    block.mixer.sublayer = attention;
    if (i++ >= dense) block.feed_forward.sublayer = experts;
  }
  // The layers for multi-token prediction follow the model's own.
  const int64_t later = config.integer("num_nextn_predict_layers", 0, kMaxBlocks,
                                       config.integer("num_mtp_layers", 0, kMaxBlocks, 1));
  for (int64_t i = 0; i < later; ++i)
    spec.names.unused.push_back(fmt::format("layers.{}", std::ssize(spec.blocks) + i));
  return spec;
}

}  // namespace keel
