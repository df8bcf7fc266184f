// Llama 2 and 3, and SmolLM2.
#include "model/family.h"

namespace keel {

ModelSpec read_llama(const ConfigReader& config) {
  ModelSpec spec = read_llama_shape(config, {});
  read_biases(config, spec);
  read_layer_types(config, 0, spec);
  return spec;
}

}  // namespace keel
