// Gemma 4 with its vision and audio towers.
#include "model/family.h"

namespace keel {

ModelSpec read_gemma4(const ConfigReader& config) {
  return read_wrapped(config, read_text_config(config), "gemma4_text");
}

}  // namespace keel
