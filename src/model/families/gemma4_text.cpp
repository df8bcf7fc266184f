// Gemma 4: Gemma 3 with wider heads in the layers that see everything, a norm of the values, and a stored
// scale a block. The small ones have per-layer embeddings, and their last layers borrow keys and values. One
// has experts beside each MLP.
#include <fmt/format.h>

#include <array>
#include <cstdlib>
#include <utility>

#include "model/family.h"

namespace keel {
namespace {

// transformers turns the two global_ keys into per_layer_config, and saves only that.
Json layer_sizes(const ConfigReader& config, size_t layer, bool is_sliding) {
  Json sizes = Json::object();
  if (const std::optional<ConfigReader> layers = config.object("per_layer_config")) {
    for (const std::string& key : layers->keys()) {
      const std::optional<ConfigReader> own = layers->object(key);
      if (!own || std::strtoull(key.c_str(), nullptr, 10) != layer) continue;
      for (const std::string& name : own->keys()) {
        if (name != "head_dim" && name != "num_key_value_heads")
          own->refuse_value(name,
                            "cannot differ between layers; Keel takes head_dim and num_key_value_heads here");
        sizes[name] = own->size(name);
      }
    }
  } else if (!is_sliding && !config.has("per_layer_config")) {
    sizes["head_dim"] = config.size("global_head_dim", 512);
    if (config.flag("attention_k_eq_v", false) && config.is_set("num_global_key_value_heads"))
      sizes["num_key_value_heads"] = config.size("num_global_key_value_heads");
  }
  return sizes;
}

// Each of the last layers borrows from the last layer of its type before them.
void read_shared_layers(const ConfigReader& config, const std::vector<bool>& is_sliding, ModelSpec& spec) {
  const char* key = "num_kv_shared_layers";
  const int64_t blocks = std::ssize(spec.blocks);
  const int64_t first = blocks - config.integer(key, 0, blocks, 0);
  for (int64_t i = first; i < blocks; ++i) {
    int64_t lender = first - 1;
    while (lender >= 0 && is_sliding[lender] != is_sliding[i]) --lender;
    if (lender < 0) config.refuse_value(key, "must leave a layer of each type with its own keys and values");
    spec.blocks[lender].attention().lends_kv = true;
    AttentionSpec& attention = spec.blocks[i].attention();
    attention.kv_heads = spec.blocks[lender].attention().kv_heads;
    attention.kv_lender = lender;
    attention.key_is_value = false;
    if (config.flag("use_double_wide_mlp", false)) spec.blocks[i].mlp().size *= 2;
    for (const char* module : {"k_proj", "v_proj", "k_norm"})
      spec.names.unused.push_back(fmt::format("layers.{}.self_attn.{}", i, module));
  }
}

void read_per_layer_embedding(const ConfigReader& config, ModelSpec& spec) {
  const int64_t size = config.integer("hidden_size_per_layer_input", 0, 1 << 16, 256);
  if (size == 0) return;
  if (config.size("vocab_size_per_layer_input", 262144) != spec.vocab_size)
    config.refuse_value("vocab_size_per_layer_input",
                        fmt::format("must be the vocab_size, {}", spec.vocab_size));
  spec.per_layer_embedding = {size, "embed_tokens_per_layer", "per_layer_model_projection",
                              spec.final_norm.of("per_layer_projection_norm")};
  for (BlockSpec& block : spec.blocks) {
    block.last = {.sublayer = PerLayerInputSpec{size, block.mlp().activation, "per_layer_input_gate",
                                                "per_layer_projection"},
                  .post_norm = spec.final_norm.of("post_per_layer_input_norm")};
  }
}

void add_experts_beside_mlps(const ConfigReader& config, ModelSpec& spec) {
  for (const char* key : {"num_experts", "top_k_experts"}) config.size(key);
  ExpertsSpec experts = read_experts(config, {.top_k_key = "top_k_experts"}, spec);
  experts.size = config.size("moe_intermediate_size");
  experts.router.module = "router.proj";
  experts.module = "experts";
  experts.expert_modules.clear();
  spec.names.usual_form = {};
  const NormSpec& norm = spec.final_norm;
  experts.norms = {norm.of("pre_feedforward_layernorm"),
                   norm.of("post_feedforward_layernorm_1"),
                   norm.of("pre_feedforward_layernorm_2"),
                   norm.of("post_feedforward_layernorm_2"),
                   "router.scale",
                   "router.per_expert_scale"};
  for (BlockSpec& block : spec.blocks) {
    experts.shared = block.mlp();
    block.feed_forward.pre_norm.reset();
    block.feed_forward.sublayer = experts;
  }
}

}  // namespace

ModelSpec read_gemma4_text(const ConfigReader& config) {
  if (config.text("use_bidirectional_attention", "") == "all")
    config.require_neutral("use_bidirectional_attention", "null", "attention to later tokens");
  const ConfigReader general =
      config.with_defaults({{"vocab_size", 262144}, {"num_hidden_layers", 30}, {"num_attention_heads", 8}})
          .with({{"per_layer_config", nullptr}});
  ModelSpec spec = read_gemma_shape(general,
                                    {.default_sliding_theta = 1e4,
                                     .default_parameters = R"({"sliding_attention": {"rope_theta": 1e4},
      "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}})",
                                     .is_in_version_4 = false,
                                     .can_be_scaled = false},
                                    false);
  std::vector<bool> is_sliding = read_layer_pattern(config, kSlidingAttention, 6, spec);
  is_sliding.back() = false;
  set_sliding_layers(config, is_sliding, config.size("sliding_window", 512), spec);

  std::array<int64_t, 2> head_dims{};  // by RoPE
  for (size_t i = 0; i < spec.blocks.size(); ++i) {
    const AttentionSpec sizes = read_grouped_attention(general.with(layer_sizes(config, i, is_sliding[i])),
                                                       {.kv_heads = 4, .head_dim = 256}, spec.hidden_size);
    AttentionSpec& attention = spec.blocks[i].attention();
    attention.kv_heads = sizes.kv_heads;
    attention.head_dim = sizes.head_dim;
    attention.scale = 1;
    attention.qk_norm = {spec.final_norm.of("self_attn.q_norm"), spec.final_norm.of("self_attn.k_norm"),
                         false, true};
    attention.key_is_value = !is_sliding[i] && config.flag("attention_k_eq_v", false);
    spec.blocks[i].scale_tensor = "layer_scalar";

    const size_t rope = is_sliding[i] ? 1 : 0;
    if (const int64_t earlier = std::exchange(head_dims.at(rope), sizes.head_dim); earlier == 0) {
      spec.ropes[rope] = read_rope(config, sizes.head_dim, spec.context, spec.rope_keys, is_sliding[i]);
    } else if (earlier != sizes.head_dim) {
      config.refuse_value("per_layer_config", "must give all layers of one type the same head_dim");
    }
  }
  read_shared_layers(config, is_sliding, spec);
  read_per_layer_embedding(config, spec);
  if (config.flag("enable_moe_block", false)) add_experts_beside_mlps(config, spec);
  return spec;
}

}  // namespace keel
