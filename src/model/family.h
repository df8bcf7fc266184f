// What the files in families/ share. families/NAME.cpp defines read_NAME, which turns a config.json whose
// model_type is NAME into a spec, with the defaults that transformers gives it. The build finds the file by
// itself.
#pragma once

#include "base/json.h"
#include "model/config_reader.h"
#include "model/model_spec.h"
#include "model/rope.h"

namespace keel {

inline constexpr int64_t kMaxBlocks = 4096;
inline constexpr int64_t kMaxHeads = 4096;
inline constexpr int64_t kMaxHeadDim = 4096;
inline constexpr int64_t kMaxExperts = 65536;

// What transformers assumes for a key that config.json leaves out.
struct LlamaDefaults {
  int64_t context = 2048;
  std::optional<int64_t> kv_heads;  // or else as many as there are heads
  std::optional<int64_t> head_dim;  // or else the hidden size over the heads
  double norm_eps = 1e-6;
  RopeKeys rope;
  bool tied = false;
  std::optional<int64_t> padding_id;
  std::string activation_key = "hidden_act";
  std::string activation = "silu";
};

// By its model_type.
ModelSpec read_family(const ConfigReader& config);
// The text_config of a model that also sees or hears.
ConfigReader read_text_config(const ConfigReader& config);
// The text model within such a one, which is of `family`.
ModelSpec read_wrapped(const ConfigReader& config, const ConfigReader& text, const std::string& family);

// A model with Llama's blocks and names, and no biases or windows.
ModelSpec read_llama_shape(const ConfigReader& config, const LlamaDefaults& defaults);
// Its attention alone.
AttentionSpec read_grouped_attention(const ConfigReader& config, const LlamaDefaults& defaults,
                                     int64_t hidden_size);
// Applies attention_bias and mlp_bias.
void read_biases(const ConfigReader& config, ModelSpec& spec);

// A window that is left out is 4,096; one that is null is 0, which is none.
int64_t read_window(const ConfigReader& config);
// Gives `window` to the layers that layer_types lists as sliding. Returns whether the config has that list.
bool read_layer_types(const ConfigReader& config, int64_t window, ModelSpec& spec);
// Whether each layer is of the type `other`, and not full_attention. Without layer_types, each `period`th is
// not.
std::vector<bool> read_layer_pattern(const ConfigReader& config, const std::string& other, int64_t period,
                                     const ModelSpec& spec);
// Gives `window`, and a RoPE of their own, to the layers that are marked.
void set_sliding_layers(const ConfigReader& config, const std::vector<bool>& is_sliding, int64_t window,
                        ModelSpec& spec);
// Applies use_sliding_window, and layer_types or else max_window_layers.
void read_qwen_windows(const ConfigReader& config, ModelSpec& spec);

// What transformers assumes for a mixture of experts.
struct ExpertDefaults {
  int64_t count = 0;
  int64_t top_k = 0;
  std::string count_key = "num_experts";  // which num_local_experts stands in for
  std::string top_k_key = "num_experts_per_tok";
  double balance = 0.001;
};
// Experts as wide as the MLP of the first block, under Qwen's names. Also sets the strength of their
// balancing.
ExpertsSpec read_experts(const ConfigReader& config, const ExpertDefaults& defaults, ModelSpec& spec);
// An MLP like `mlp` that lies in `module`.
MlpSpec shared_expert(MlpSpec mlp, int64_t size, const std::string& module);

// Gives each head's query and key a norm like the final one.
void add_head_norms(ModelSpec& spec);
// Gives the queries and the keys each one norm over all heads, and applies attention_bias.
void add_spanning_norms(const ConfigReader& config, ModelSpec& spec);
// What OLMo 2 and 3 change in Llama's blocks.
void make_olmo(const ConfigReader& config, ModelSpec& spec);
// What Gemma 3 and 4 have in common.
ModelSpec read_gemma_shape(const ConfigReader& config, const RopeKeys& rope, bool has_zero_centered_norms);

// Attention with as many key-value heads as the `heads_key` gives, which share out the hidden size.
AttentionSpec read_multi_head_attention(const ConfigReader& config, const std::string& heads_key,
                                        int64_t default_heads, int64_t hidden_size);
Activation read_activation(const ConfigReader& config, const std::string& key, const std::string& fallback);

}  // namespace keel
