#include "model/model_spec.h"

#include "base/json.h"
#include "model/parameter_table.h"
#include "support/helpers.h"

namespace keel {
namespace {

using testing::HasSubstr;

ModelSpec llama_with(const char* keys) {
  Json config = Json::parse(R"({"model_type": "llama", "vocab_size": 32000, "hidden_size": 4096,
      "intermediate_size": 11008, "num_hidden_layers": 32, "num_attention_heads": 32})");
  config.update(Json::parse(keys));
  return parse_model_spec(config, "config.json");
}

// The counts that the hub shows for Llama 2 7B, Mistral 7B and GPT-2.
TEST(ModelSpec, CountsPublishedModels) {
  EXPECT_EQ(count_parameters(llama_with("{}")), 6'738'415'616);
  EXPECT_EQ(count_parameters(llama_with(R"({"model_type": "mistral", "intermediate_size": 14336})")),
            7'241'732'096);
  EXPECT_EQ(count_parameters(parse_model_spec({{"model_type", "gpt2"}}, "config.json")), 124'439'808);
}

// The counts that transformers gives for the default configs of these families.
TEST(ModelSpec, CountsOtherBlocks) {
  EXPECT_EQ(
      count_parameters(llama_with(R"({"model_type": "smollm3", "vocab_size": 128256, "hidden_size": 2048,
      "num_hidden_layers": 36, "num_attention_heads": 16})")),
      3'075'098'624);
  EXPECT_EQ(count_parameters(llama_with(R"({"model_type": "olmo2", "vocab_size": 50304})")), 6'888'624'128);
  EXPECT_EQ(count_parameters(parse_model_spec({{"model_type", "gpt_neox"}}, "config.json")), 20'554'567'680);
}

// GPT-3's paper gives 3.14e23 for 300 billion tokens, leaving out attention.
TEST(ModelSpec, CountsPublishedFlops) {
  const ModelSpec gpt3 = parse_model_spec(
      {{"model_type", "gpt2"}, {"n_embd", 12288}, {"n_layer", 96}, {"n_head", 96}}, "config.json");
  EXPECT_NEAR(training_flops_per_token(gpt3, 0) * 300e9, 3.14e23, 0.01e23);
  EXPECT_EQ(training_flops_per_token(gpt3, 2048) - training_flops_per_token(gpt3, 0),
            12.0 * 96 * 12288 * 2048);
}

TEST(ModelSpec, CountsNoFlopsBeyondAWindow) {
  const ModelSpec mistral = llama_with(R"({"model_type": "mistral", "sliding_window": 64})");
  EXPECT_EQ(training_flops_per_token(mistral, 4096), training_flops_per_token(mistral, 64));
  EXPECT_GT(training_flops_per_token(mistral, 64), training_flops_per_token(mistral, 63));
}

TEST(ModelSpec, TellsAMissingWindowFromANullOne) {
  const auto window = [](const char* keys) { return llama_with(keys).blocks[0].attention().window; };
  EXPECT_EQ(window(R"({"model_type": "mistral"})"), 4096);
  EXPECT_EQ(window(R"({"model_type": "mistral", "sliding_window": null})"), 0);
  EXPECT_EQ(window(R"({"model_type": "qwen2", "sliding_window": 8, "max_window_layers": 0})"), 0);
}

TEST(ModelSpec, RefusesOtherMathematicsByName) {
  for (const auto& [keys, words] : std::vector<std::pair<const char*, const char*>>{
           {R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor = 0.5"},
           {R"({"rope_parameters": {"partial_rotary_factor": 0.5}})",
            "rope_parameters.partial_rotary_factor"},
           {R"({"rope_parameters": {"rope_type": "dynamic"}})", R"(rope_parameters.rope_type = "dynamic")"},
           {R"({"rope_parameters": {"rope_type": "longrope"}})", "long_factor = its default must list 64"},
           {R"({"final_logit_softcapping": 30})", "capped logits"},
           {R"({"per_layer_config": {"1": {"head_dim": 64}}})", "differ between layers"},
           {R"({"model_type": "olmo3", "rope_parameters": {"rope_type": "yarn"}})",
            "one for sliding_attention"},
           {R"({"model_type": "gemma3_text", "use_bidirectional_attention": true})", "later tokens"},
           {R"({"model_type": "gemma3"})", "must describe the text model"},
           {R"({"model_type": "gemma4_text", "num_kv_shared_layers": 30})", "a layer of each type"},
           {R"({"model_type": "gemma4_text"})", "must be the vocab_size"},
           {R"({"model_type": "granitemoehybrid"})", "a mixture of experts"},
           {R"({"model_type": "granitemoehybrid", "num_local_experts": 0})", "Mamba"},
           {R"({"model_type": "qwen3_5_text", "linear_num_value_heads": 24})", "a multiple of"},
           {R"({"rope_parameters": {"full_attention": {"rope_theta": 5}}})", "differ between layers"},
           {R"({"rope_scaling": {"type": "linear"}})", "rope_scaling.factor is missing"},
           {R"({"quantization_config": {"bits": 4}})", "quantization_config"},
           {R"({"hidden_act": "relu2"})", R"(hidden_act = "relu2")"},
           {R"({"num_key_value_heads": 5})", "must divide the 32"},
           {R"({"head_dim": 7})", "head_dim = 7"},
           {R"({"hidden_size": "4096"})", "must be a whole number"},
           {R"({"hidden_size": 67108864, "intermediate_size": 67108864, "head_dim": 2})",
            "the most that Keel handles"},
           {R"({"num_hidden_layers": 1, "layer_types": ["linear_attention"]})", "linear_attention"},
           {R"({"model_type": "gpt2", "add_cross_attention": true})", "add_cross_attention"},
           {R"({"model_type": "smollm3", "no_rope_layers": [1]})", "must list all 32 layers"},
           {R"({"model_type": "gpt_neox", "rotary_pct": 0.001})", "rotary_pct = 0.001"},
           {R"({"model_type": "gpt_neox", "rotary_pct": 1.5})", "rotary_pct = 1.5"},
           {R"({"model_type": "gpt_neox", "partial_rotary_factor": 0.5})",
            "contradicts the 0.25 of rotary_pct"},
           {R"({"model_type": null})", "model_type is missing"}}) {
    EXPECT_THAT(refusal([&, keys = keys] { llama_with(keys); }), HasSubstr(words));
  }
}

}  // namespace
}  // namespace keel
