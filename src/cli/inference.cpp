#include "cli/inference.h"

namespace keel {
namespace {

// Those that the readers' messages name as cures.
void add_file_flags(Command& command, CorpusOptions& reading) {
  command
      .argument("--format", reading.format, "Of files of prompts or answers (default: by name and content)")
      .choices(corpus_formats())
      .encoding(reading.encoding, "those files")
      .argument("--delimiter", reading.delimiter, "Between their cells (default: by the header)")
      .choices(corpus_delimiters())
      .argument("--quoting", reading.quoting, "Whether double quotes in them enclose cells")
      .choices(corpus_quotings())
      .flag("--skip-bad-records", reading.skip_bad_records, "Count records that cannot be read, and go on");
}

}  // namespace

DeviceRequest InferenceFlags::device() const {
  DeviceRequest request = plain;
  request.precision = precision == "bf16" ? Precision::kBf16 : Precision::kFp32;
  return request;
}

Command& add_inference_flags(Command& command, InferenceFlags& flags) {
  return command.argument("--device", flags.plain.device, "Where to compute (default: the best one present)")
      .choices({"auto", "cpu", "cuda", "xpu"})
      .argument("--precision", flags.precision, "Of weights and activations (default: fp32)")
      .choices({"fp32", "bf16"})
      .argument("--kernels", flags.plain.kernels,
                "Which kernels to use (default: fused where the device has them)")
      .choices({"auto", "fused", "portable"})
      .threads(flags.plain.threads)
      .json(flags.json);
}

Command& add_generation_flags(Command& command, GenerationConfig& config, PromptChoice& choice) {
  add_file_flags(command, choice.reading);
  command.special_tokens(config.special_tokens, "refused in a chat, else tokens");
  return command.argument("--field", choice.field, "The field or column with the prompt (default: prompt)")
      .argument("--pattern", choice.pattern, R"(Or a prompt made of fields, such as "{headline}\n\n")")
      .argument("--system", config.system, "A system message that opens each conversation")
      .may_be_empty()
      .argument("--max-tokens", config.max_tokens, "Most new tokens (default: 100; 512 for answers)")
      .range(0, 1 << 24)
      .argument("--temperature", config.sampling.temperature, "Divides the logits; 0 is greedy (default: 1)")
      .range(0, 1000)
      .argument("--top-k", config.sampling.top_k,
                "Sample from this many of the likeliest tokens (default: all)")
      .range(0, 1e9)
      .argument("--top-p", config.sampling.top_p,
                "Sample from the fewest tokens that are together this likely (default: 1)")
      .range(0, 1)
      .argument("--seed", config.seed, "The same seed gives the same text (default: 0)");
}

}  // namespace keel
