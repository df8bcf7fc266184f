// Text as a policy, as LSF's configuration and as Slurm's. Each must be read or refused.
#include "base/error.h"
#include "recipe/setting.h"
#include "simulate/policy/import.h"
#include "simulate/policy/policy.h"
#include "simulate/workload/values.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using keel::sim::import_lsf;
  using keel::sim::import_slurm;
  const std::string bytes(reinterpret_cast<const char*>(data), size);
  for (int kind = 0; kind < 3; ++kind) {
    try {
      std::string text = keel::decode_recipe(bytes, "fuzz");
      // An Include could name any file of this machine.
      if (kind > 0 && keel::lower_case(text).find("include") != std::string::npos) break;
      if (kind > 0) text = (kind == 1 ? import_lsf : import_slurm)({{"/nonexistent/fuzz", text}}).toml;
      keel::sim::parse_policy({.name = "fuzz", .file = "fuzz", .toml = text});
    } catch (const keel::InputError&) {
      continue;
    }
  }
  return 0;
}
