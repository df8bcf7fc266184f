// Kimi K2.5 with its vision tower.
#include "model/family.h"

namespace keel {

ModelSpec read_kimi_k25(const ConfigReader& config) {
  ModelSpec spec = read_wrapped(config.with_defaults({{"tie_word_embeddings", true}}),
                                read_text_config(config), "deepseek_v3");
  spec.names.stored_prefix = "language_model.model.";
  spec.names.stored_head = "language_model.lm_head";
  // The name that transformers 5 saves its layers under.
  spec.names.renamed = {{".blocks.", ".layers."}};
  return spec;
}

}  // namespace keel
