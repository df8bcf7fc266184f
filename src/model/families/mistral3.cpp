// Mistral Small 3 and Ministral 3 with their vision tower.
#include "model/family.h"

namespace keel {

ModelSpec read_mistral3(const ConfigReader& config) {
  const ConfigReader text = read_text_config(config);
  const auto family = text.choice<std::string>("model_type", "mistral",
                                               {{"mistral", "mistral"}, {"ministral3", "ministral3"}});
  ModelSpec spec = read_wrapped(config, text, family);
  spec.names.stored_prefix = "language_model.model.";
  spec.names.stored_head = "language_model.lm_head";
  return spec;
}

}  // namespace keel
