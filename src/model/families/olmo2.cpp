// OLMo 2: Llama with each branch's norm after its sublayer, and norms of the queries and keys over all heads.
#include "model/family.h"

namespace keel {

ModelSpec read_olmo2(const ConfigReader& config) {
  ModelSpec spec = read_llama_shape(config, {.norm_eps = 1e-5, .padding_id = 1});
  read_layer_types(config, 0, spec);
  make_olmo(config, spec);
  return spec;
}

}  // namespace keel
