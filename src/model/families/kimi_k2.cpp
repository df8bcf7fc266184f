// Kimi K2, which is DeepSeek-V3 in other sizes.
#include "model/family.h"

namespace keel {

ModelSpec read_kimi_k2(const ConfigReader& config) {
  ModelSpec spec = read_family(config.with({{"model_type", "deepseek_v3"}}));
  spec.text_family.clear();
  return spec;
}

}  // namespace keel
