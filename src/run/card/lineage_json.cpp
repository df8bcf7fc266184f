// The stored form of a lineage.
#include "base/error.h"
#include "base/json.h"
#include "run/card/lineage.h"

namespace keel {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(BaseModel, name, commit, is_random, license, license_name,
                                                license_link)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(DeviceTime, device, count, seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ValidationResult, name, tokens, step, perplexity)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(LineageStage, name, is_foreign, first_step, step, steps,
                                                tokens, mixture, settings, validation, devices, hub_name,
                                                commit, skipped_steps, dtype, validated_dtype)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Lineage, base, stages)

std::string lineage_json(const Lineage& lineage) {
  Json document = {{"version", kLineageVersion}};
  document.update(lineage);
  for (Json& stage : document["stages"]) {
    for (const char* optional : {"skipped_steps", "dtype", "validated_dtype"}) {
      if (stage[optional] == Json(LineageStage())[optional]) stage.erase(optional);
    }
  }
  std::string safe;
  // These can only stand within strings, where an escape means the same.
  for (const char letter : json_line(document)) {
    if (letter == '<' || letter == '>' || (letter == '-' && safe.ends_with('-'))) {
      safe += fmt::format("\\u{:04x}", static_cast<int>(letter));
    } else {
      safe += letter;
    }
  }
  return safe;
}

Lineage parse_lineage(std::string_view json, const Path& place) {
  const Json document = parse_json(json, place.native());
  try {
    check_format_version(document, kLineageVersion, place);
    return document.get<Lineage>();
  } catch (const Json::exception& error) {
    refuse("{}: its lineage is damaged ({}); restore it from a copy", place, error.what());
  }
}

}  // namespace keel
