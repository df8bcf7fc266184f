#include "model/export/gguf/tensors.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/console.h"
#include "model/adapter_table.h"
#include "model/export/gguf/rotary.h"

namespace keel::gguf {
namespace {

// A part's name within its block: "query.weight" of "blocks.3.query.weight".
std::string local_name(const Part& part) {
  return part.name.starts_with("blocks.") ? part.name.substr(part.name.find('.', 7) + 1) : part.name;
}

// Parts that get the same name are stored one below the other.
std::string tensor_name(const std::string& local, const Dialect& dialect) {
  static const std::map<std::string, std::string> kWholeNames = {{"decay.log_rate", "ssm_a"},
                                                                 {"decay.step_bias", "ssm_dt.bias"},
                                                                 {"scale", "layer_output_scale.weight"}};
  static const std::map<std::string, std::string> kFused = {
      {"query", "attn_qkv"}, {"key", "attn_qkv"}, {"value", "attn_qkv"}, {"gate", "ffn_up"}};
  static const std::map<std::string, std::string> kModules = {
      {"embedding", "token_embd"},
      {"positions", "position_embd"},
      {"per_layer_table", "per_layer_token_embd"},
      {"per_layer_projection", "per_layer_model_proj"},
      {"per_layer_norm", "per_layer_proj_norm"},
      {"attention_norm", "attn_norm"},
      {"query", "attn_q"},
      {"attention_gate", "attn_q"},
      {"key", "attn_k"},
      {"value", "attn_v"},
      {"query_norm", "attn_q_norm"},
      {"key_norm", "attn_k_norm"},
      {"out", "attn_output"},
      {"attention_post_norm", "post_attention_norm"},
      {"delta_net_norm", "attn_norm"},
      {"delta_query", "attn_qkv"},
      {"delta_key", "attn_qkv"},
      {"delta_value", "attn_qkv"},
      {"delta_gate", "attn_gate"},
      {"delta_beta", "ssm_beta"},
      {"delta_step", "ssm_alpha"},
      {"conv_query", "ssm_conv1d"},
      {"conv_key", "ssm_conv1d"},
      {"conv_value", "ssm_conv1d"},
      {"delta_out_norm", "ssm_norm"},
      {"delta_out", "ssm_out"},
      {"mlp_norm", "ffn_norm"},
      {"gate", "ffn_gate"},
      {"up", "ffn_up"},
      {"down", "ffn_down"},
      {"mlp_post_norm", "post_ffw_norm"},
      {"per_layer_gate", "inp_gate"},
      {"per_layer_out", "proj"},
      {"per_layer_post_norm", "post_norm"},
      {"final_norm", "output_norm"},
      {"head", "output"}};
  if (kWholeNames.contains(local)) return kWholeNames.at(local);
  if (dialect.name == "qwen35" && local == "mlp_norm.weight") return "post_attention_norm.weight";
  const std::string module = stem_of(local);
  return (dialect.fuses && kFused.contains(module) ? kFused : kModules).at(module) +
         local.substr(module.size());
}

// What the queries must be multiplied by, where the architecture has a scale of its own for the scores.
float query_factor(const ModelSpec& spec, const BlockSpec& block, const Dialect& dialect,
                   const Rotary& rotary) {
  const AttentionSpec& attention = block.attention();
  int64_t size = dialect.name == "gemma4" ? 1 : attention.head_dim;
  // llama.cpp takes any Gemma 3 of this depth for the 27B.
  if (dialect.name == "gemma3" && spec.blocks.size() == 62) size = spec.hidden_size / attention.heads;
  const double amplitude = is_sliding(block) ? 1 : rotary.amplitude;
  return static_cast<float>(attention.scale * std::sqrt(static_cast<double>(size)) * amplitude * amplitude);
}

void adapt_attention(const ModelSpec& spec, const BlockSpec& block, const Dialect& dialect,
                     const Rotary& rotary, Rows& rows) {
  const AttentionSpec& attention = block.attention();
  const std::string module = stem_of(local_name(rows.part));
  if (dialect.pairs_neighbours && (module == "query" || module == "key"))
    rows.shuffle = {2, attention.head_dim / 2, rows.part.columns};
  if (dialect.scales_by_weights && module == (attention.qk_norm ? "query_norm" : "query"))
    rows.scale = query_factor(spec, block, dialect, rotary);
}

// transformers keeps the value heads of one key head together. llama.cpp has each key head's first, then each
// one's second.
std::vector<Rows> adapt_delta_net(const GatedDeltaNetSpec& net, Rows rows) {
  const std::string module = stem_of(local_name(rows.part));
  const int64_t each = net.value_heads / net.key_heads;
  rows.is_log_rate = rows.part.name.ends_with(".log_rate");
  if (module == "delta_out") rows.shuffle = {net.key_heads, each, net.value_dim};
  if (rows.part.row_sharding != Sharding::kQueryHeads || module.ends_with("_query") ||
      module.ends_with("_key"))
    return {rows};
  std::vector<Rows> heads;
  rows.count /= net.value_heads;
  for (int64_t head = 0; head < net.value_heads; ++head) {
    rows.first = (head % net.key_heads * each + head / net.key_heads) * rows.count;
    heads.push_back(rows);
  }
  return heads;
}

// The queries and their gates take turns, a head at a time.
std::vector<Rows> alternate_heads(const std::vector<Rows>& parts) {
  std::vector<Rows> heads;
  for (int64_t first = 0; first < parts[0].count; first += parts[0].part.head_dim) {
    for (Rows rows : parts) {
      rows.first = first;
      rows.count = rows.part.head_dim;
      heads.push_back(std::move(rows));
    }
  }
  return heads;
}

std::vector<Rows> rows_of(const ModelSpec& spec, const BlockSpec* block, const Dialect& dialect,
                          const Rotary& rotary, const Part& part, int64_t tokens) {
  Rows rows{.part = part, .count = part.row_sharding == Sharding::kVocabulary ? tokens : part.rows};
  // A norm's weight starts at 0 exactly if 1 is added to it.
  rows.adds_one = part.name.ends_with("_norm.weight") && part.init_mean == 0;
  if (block == nullptr) return {rows};
  if (const auto* net = std::get_if<GatedDeltaNetSpec>(&block->mixer.sublayer))
    return adapt_delta_net(*net, rows);
  adapt_attention(spec, *block, dialect, rotary, rows);
  return {rows};
}

// llama.cpp adds the positions, and convolves, without converting the numbers.
bool is_multiplied_by(const Parameter& parameter) {
  return parameter.is_matrix && parameter.name != "positions.weight" &&
         !parameter.name.ends_with(".conv.weight");
}

void add_table(const std::string& name, std::vector<float> numbers, Architecture& out) {
  out.tensors.push_back({name, {std::ssize(numbers)}, TensorType::kF32, {}, std::move(numbers)});
}

void add_rope_tables(const Rotary& rotary, Architecture& out) {
  if (!rotary.long_divisors.empty()) {
    add_table("rope_factors_long.weight", rotary.long_divisors, out);
    add_table("rope_factors_short.weight", rotary.divisors, out);
  } else if (!rotary.divisors.empty()) {
    add_table("rope_freqs.weight", rotary.divisors, out);
  }
}

// Those that the architecture insists on, and the model lacks.
void add_missing_tensors(const ModelSpec& spec, const Dialect& dialect, Architecture& out) {
  if (dialect.needs_head && spec.tied) {
    Tensor head = *std::ranges::find(out.tensors, "token_embd.weight", &Tensor::name);
    head.name = "output.weight";
    out.tensors.push_back(std::move(head));
  }
  if (dialect.name != "gptneox" || main_attention(spec).out_bias) return;
  for (size_t i = 0; i < spec.blocks.size(); ++i) {
    add_table(fmt::format("blk.{}.attn_qkv.bias", i), std::vector<float>(3 * spec.hidden_size), out);
    add_table(fmt::format("blk.{}.attn_output.bias", i), std::vector<float>(spec.hidden_size), out);
  }
}

}  // namespace

void add_tensors(const ModelSpec& spec, const Dialect& dialect, const Rotary& rotary, int64_t tokens,
                 TensorType matrices, Architecture& out) {
  add_rope_tables(rotary, out);
  int64_t unblocked = 0;
  for (const Parameter& parameter : parameter_table(spec)) {
    const BlockSpec* block =
        parameter.name.starts_with("blocks.") ? &spec.blocks[parameter.layer - 1] : nullptr;
    const std::string prefix = block == nullptr ? "" : fmt::format("blk.{}.", parameter.layer - 1);
    TensorType type = is_multiplied_by(parameter) ? matrices : TensorType::kF32;
    const bool is_unblocked = type == TensorType::kQ8 && parameter.columns() % kQ8Block != 0;
    if (is_unblocked) type = TensorType::kF16;
    for (const Part& part : parameter.parts) {
      const std::string local = local_name(part);
      if (local.starts_with("xielu.")) {
        out.learned_settings[local].push_back(part);
        continue;
      }
      const std::string name = prefix + tensor_name(local, dialect);
      if (out.tensors.empty() || out.tensors.back().name != name) {
        out.tensors.push_back({name, {0}, type});
        if (parameter.is_matrix) out.tensors.back().shape = {part.columns, 0};
        if (is_unblocked) ++unblocked;
      }
      Tensor& tensor = out.tensors.back();
      for (Rows& rows : rows_of(spec, block, dialect, rotary, part, tokens)) {
        tensor.shape.back() += rows.count;
        tensor.rows.push_back(std::move(rows));
      }
      if (stem_of(local) == "attention_gate") tensor.rows = alternate_heads(tensor.rows);
    }
  }
  add_missing_tensors(spec, dialect, out);
  if (unblocked > 0)
    warn("{} matrices are stored as f16, since q8_0 needs rows that are a multiple of {}", unblocked,
         kQ8Block);
}

}  // namespace keel::gguf
