// Qwen 3.5 with experts and its vision tower.
#include "model/family.h"

namespace keel {

ModelSpec read_qwen3_5_moe(const ConfigReader& config) {
  ModelSpec spec = read_wrapped(config, read_text_config(config), "qwen3_5_moe_text");
  // AutoModelForCausalLM loads the text model alone, and adapters that were made on it have its names.
  spec.names.stored_prefix = "model.";
  return spec;
}

}  // namespace keel
