#include "cluster/supervise/model_checks.h"

#include "core/base/console.h"
#include "core/base/error.h"
#include "core/base/system.h"
#include "core/layout/memory_ledger.h"

namespace keel {

void check_vocabulary(const ModelSource& source, const ModelSpec& spec, const Tokenizer& tokenizer) {
  if (tokenizer.size() <= spec.vocab_size) return;
  refuse(
      "{}: the tokenizer has {} tokens, but the embedding has only {} rows (vocab_size in config.json); use "
      "the "
      "model's own tokenizer, or {}",
      source.folder / "tokenizer.json", tokenizer.size(), spec.vocab_size,
      source.random_seed ? "raise vocab_size"
                         : "grow the model with resize_token_embeddings() in transformers");
}

void check_length(const ModelSpec& spec, int64_t tokens, const std::string& setting) {
  if (tokens <= spec.context) return;
  if (!spec.rope)
    refuse("{} is {}, but the model has only {} positions; use at most that", setting, tokens, spec.context);
  warn("{} is {}, beyond the model's context of {}", setting, tokens, spec.context);
}

void check_inference_memory(const ModelSpec& spec, Precision precision) {
  const int64_t needed = count_parameters(spec) * precision_bytes(precision) + kWorkerOverheadBytes;
  if (const int64_t available = available_memory_bytes(); needed > available) {
    refuse("the model needs {} of memory, and {} is available; {}use a larger machine", format_bytes(needed),
           format_bytes(available),
           precision == Precision::kFp32 ? "halve that with --precision bf16, or " : "");
  }
}

}  // namespace keel
