// Qwen3-VL, whose text model is a Qwen3 that has no windows.
#include "model/family.h"

namespace keel {

ModelSpec read_qwen3_vl(const ConfigReader& config) {
  const ConfigReader text = read_text_config(config)
                                .with_defaults({{"rope_theta", 5e5}, {"max_position_embeddings", 128000}})
                                .with({{"use_sliding_window", false}});
  return read_wrapped(config, text, "qwen3");
}

}  // namespace keel
