// Any config.json gives a spec with a parameter table, or a refusal.
#include "base/error.h"
#include "base/json.h"
#include "model/config_edits.h"
#include "model/parameter_table.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    keel::Json config = keel::parse_json({reinterpret_cast<const char*>(data), size}, "config.json");
    if (!config.is_object()) return -1;
    const keel::ModelSpec spec = keel::parse_model_spec(config, "config.json");
    if (keel::count_parameters(spec) <= 0) __builtin_trap();
    if (!spec.ropes.empty()) keel::spell_rope_for_both_versions(config, spec.rope_keys);
  } catch (const keel::InputError&) {
    return 0;
  }
  return 0;
}
