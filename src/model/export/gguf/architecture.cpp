#include "model/export/gguf/architecture.h"

#include <algorithm>
#include <array>

#include "base/console.h"
#include "model/export/gguf/dialect.h"
#include "model/export/gguf/rotary.h"
#include "model/export/gguf/tensors.h"

namespace keel::gguf {
namespace {

// A window hides nothing from a text that is no longer than it.
int64_t exact_context(const ModelSpec& spec, const Dialect& dialect, const Path& config_file) {
  int64_t context = spec.context;
  for (const BlockSpec& block : spec.blocks) {
    if (!dialect.has_windows && attention_in(block) != nullptr && block.attention().window > 0)
      context = std::min(context, block.attention().window);
  }
  if (context < spec.context) {
    warn(
        "{}: llama.cpp ignores this family's sliding_window, so the file gives a context of {} tokens, not "
        "{}",
        config_file, context, spec.context);
  }
  return context;
}

// Writes the keys that start with the architecture's name.
struct Settings {
  Architecture& out;

  std::string key(const char* rest) const { return out.name + "." + rest; }
  void count(const char* name, int64_t value) const { out.settings.add_count(key(name), value); }
  void real(const char* name, double value) const { out.settings.add_real(key(name), value); }
  void flag(const char* name, bool value) const { out.settings.add_flag(key(name), value); }
  void text(const char* name, std::string_view value) const { out.settings.add_text(key(name), value); }
  // One count, unless the blocks differ.
  template <class Count>
  void count_by_block(const char* name, const ModelSpec& spec, Count count_of) const {
    std::vector<int32_t> counts;
    for (const BlockSpec& block : spec.blocks) counts.push_back(static_cast<int32_t>(count_of(block)));
    if (std::ranges::count(counts, counts[0]) == std::ssize(counts)) return count(name, counts[0]);
    out.settings.add_integers(key(name), counts);
  }
};

void add_sizes(const ModelSpec& spec, int64_t context, const Settings& add) {
  const AttentionSpec& attention = main_attention(spec);
  add.count("block_count", std::ssize(spec.blocks));
  add.count("context_length", context);
  add.count("embedding_length", spec.hidden_size);
  add.count_by_block("feed_forward_length", spec, [](const BlockSpec& block) { return block.mlp().size; });
  add.count("attention.head_count", attention.heads);
  add.count_by_block("attention.head_count_kv", spec, [&](const BlockSpec& block) {
    return (attention_in(block) == nullptr ? attention : block.attention()).kv_heads;
  });
  add.count("attention.key_length", attention.head_dim);
  add.count("attention.value_length", attention.head_dim);
  add.real(spec.final_norm.kind == NormKind::kRms ? "attention.layer_norm_rms_epsilon"
                                                  : "attention.layer_norm_epsilon",
           spec.final_norm.eps);
}

void add_rotary(const ModelSpec& spec, const Dialect& dialect, const Rotary& rotary, const Settings& add) {
  const RopeSpec& rope = spec.ropes[0];
  add.count("rope.dimension_count", 2 * std::ssize(rope.frequencies));
  add.real("rope.freq_base", rotary.theta);
  if (!rotary.scaling.empty()) {
    add.text("rope.scaling.type", rotary.scaling);
    add.real("rope.scaling.factor", rotary.factor);
  }
  const bool is_long = !rotary.long_divisors.empty();
  if (is_long) {
    add.text("rope.scaling.type", "longrope");
    warn(
        "llama.cpp picks LongRoPE's factors by its context size, and not by the text's length; run it with "
        "-c {0} for texts of up to {0} tokens",
        rope.original_context);
  }
  const double growth = spec.ropes.back().growth;
  if (growth != 0) add.real("attention.temperature_scale", growth);
  if (rotary.scaling == "yarn" || is_long || growth != 0)
    add.count("rope.scaling.original_context_length", rope.original_context);
  if (rotary.amplitude != 1 && !dialect.scales_by_weights)
    add.real("rope.scaling.attn_factor", rotary.amplitude);
}

void add_windows(const ModelSpec& spec, const Settings& add) {
  const auto sliding = std::ranges::find_if(spec.blocks, is_sliding);
  if (sliding == spec.blocks.end()) return;
  add.count("attention.sliding_window", sliding->attention().window);
  add.count("attention.sliding_window_pattern", full_attention_period(spec).value());
  add.real("rope.freq_base_swa", spec.ropes[1].theta);
}

void add_gemma4(const ModelSpec& spec, const Settings& add) {
  const AttentionSpec& attention = std::ranges::find_if(spec.blocks, is_sliding)->attention();
  add.count("attention.sliding_window", attention.window);
  for (const char* name :
       {"attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"})
    add.count(name, attention.head_dim);
  add.real("rope.freq_base_swa", spec.ropes[1].theta);
  std::vector<bool> pattern;
  std::ranges::transform(spec.blocks, std::back_inserter(pattern), is_sliding);
  add.out.settings.add_flags(add.key("attention.sliding_window_pattern"), pattern);
  add.count("attention.shared_kv_layers", std::ranges::count_if(spec.blocks, [](const BlockSpec& block) {
              return block.attention().kv_lender.has_value();
            }));
  add.count("embedding_length_per_layer_input",
            spec.per_layer_embedding ? spec.per_layer_embedding->size : 0);
}

void add_delta_net(const ModelSpec& spec, const Settings& add) {
  const auto& net = std::get<GatedDeltaNetSpec>(spec.blocks[0].mixer.sublayer);
  add.count("full_attention_interval", full_attention_period(spec).value());
  add.count("ssm.conv_kernel", net.taps);
  add.count("ssm.state_size", net.key_dim);
  add.count("ssm.group_count", net.key_heads);
  add.count("ssm.time_step_rank", net.value_heads);
  add.count("ssm.inner_size", net.value_heads * net.value_dim);
  // The pairs go to three axes in turn, on which a text has the same position. Any left over would stand
  // still.
  const auto pairs = static_cast<int32_t>(spec.ropes[0].frequencies.size());
  add.out.settings.add_integers(add.key("rope.dimension_sections"),
                                std::array{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});
}

void add_granite(const ModelSpec& spec, const Settings& add) {
  add.real("attention.scale", main_attention(spec).scale);
  add.real("embedding_scale", spec.embedding_scale);
  add.real("residual_scale", spec.blocks[0].mixer.scale);
  add.real("logit_scale", 1 / spec.logit_scale);
  // Despite its name, this turns RoPE off.
  if (spec.ropes.empty()) add.flag("rope.scaling.finetuned", false);
}

void add_own_settings(const ModelSpec& spec, std::string_view name, const Settings& add) {
  if (name == "granite") add_granite(spec, add);
  if (name == "gptneox") add.flag("use_parallel_residual", spec.blocks[0].residual == Residual::kParallel);
  if (name == "qwen35") add_delta_net(spec, add);
  if (name == "gemma3" || name == "olmo2") add_windows(spec, add);
  if (name == "gemma4") add_gemma4(spec, add);
  // Also a cap of 0, since llama.cpp has a default of its own.
  if (name.starts_with("gemma")) add.real("final_logit_softcapping", spec.logit_cap);
}

}  // namespace

Architecture describe_architecture(const ModelSpec& spec, const Path& config_file, int64_t tokens,
                                   TensorType matrices) {
  const Rotary rotary = describe_rotary(spec, config_file);
  const Dialect& dialect = choose_dialect(spec, rotary, config_file);
  if (spec.is_wrapped()) {
    note(
        "the file holds the text model of this {} alone, so it takes no pictures or sound; --format hf keeps "
        "all",
        spec.family);
  }
  Architecture out{.name = std::string(dialect.name)};
  const Settings add{out};
  add_sizes(spec, exact_context(spec, dialect, config_file), add);
  add_own_settings(spec, dialect.name, add);
  if (!spec.ropes.empty()) add_rotary(spec, dialect, rotary, add);
  add_tensors(spec, dialect, rotary, tokens, matrices, out);
  return out;
}

}  // namespace keel::gguf
