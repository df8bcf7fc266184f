// Gemma 3 with its vision tower.
#include "model/family.h"

namespace keel {

ModelSpec read_gemma3(const ConfigReader& config) {
  const ConfigReader text = read_text_config(config);
  // Around a vision tower, transformers leaves the logits as they are.
  ModelSpec spec = read_wrapped(config, text.with({{"final_logit_softcapping", nullptr}}), "gemma3_text");
  spec.names.stored_prefix = "language_model.model.";
  spec.names.stored_head = "language_model.lm_head";
  return spec;
}

}  // namespace keel
