// A recipe, then its overrides, each after a byte 1. It must be refused, or parse again from its own text to
// the same settings.
#include <span>

#include "base/error.h"
#include "base/json.h"
#include "recipe/recipe.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::vector<std::string> parts(1);
  for (const uint8_t byte : std::span(data, size)) {
    if (byte == 1) {
      parts.emplace_back();
    } else {
      parts.back() += static_cast<char>(byte);
    }
  }
  keel::Recipe recipe;
  try {
    recipe = keel::parse_recipe(parts[0], "/recipe.toml", {parts.begin() + 1, parts.end()});
  } catch (const keel::InputError&) {
    return 0;
  }
  // dump() throws on text that is not UTF-8.
  const keel::Recipe again = keel::parse_recipe(recipe.text, recipe.file, recipe.overrides);
  if (fixed_settings(again).dump() != fixed_settings(recipe).dump()) keel::fail("the second reading differs");
  return 0;
}
