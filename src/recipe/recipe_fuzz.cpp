// A recipe, then its overrides, each after a byte 1. It must be refused, or parse again from its own text to
// the same settings.
#include "base/json.h"
#include "base/strings.h"
#include "recipe/recipe.h"
#include "support/fuzzer.h"

void keel::fuzz(std::string_view input) {
  const std::vector<std::string_view> parts = split_at(input, "\1");
  const Recipe recipe = parse_recipe(std::string(parts[0]), "/recipe.toml",
                                     std::vector<std::string>(parts.begin() + 1, parts.end()));
  must_accept([&] {
    // dump() throws on text that is not UTF-8.
    const Recipe again = parse_recipe(recipe.text, recipe.file, recipe.overrides);
    if (fixed_settings(again).dump() != fixed_settings(recipe).dump()) fail("the second reading differs");
  });
}
