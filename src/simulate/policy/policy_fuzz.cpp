// Text as a policy, as LSF's configuration and as Slurm's. Each must be read or refused.
#include "recipe/setting.h"
#include "simulate/policy/import.h"
#include "simulate/policy/policy.h"
#include "simulate/workload/values.h"
#include "support/fuzzer.h"

void keel::fuzz(std::string_view input) {
  for (int kind = 0; kind < 3; ++kind) {
    try {
      std::string text = decode_recipe(std::string(input), "fuzz");
      // An Include could name any file of this machine.
      if (kind > 0 && lower_case(text).find("include") != std::string::npos) break;
      if (kind > 0)
        text = (kind == 1 ? sim::import_lsf : sim::import_slurm)({{"/nonexistent/fuzz", text}}).toml;
      sim::parse_policy({.name = "fuzz", .file = "fuzz", .toml = text});
    } catch (const InputError&) {
      continue;
    }
  }
}
