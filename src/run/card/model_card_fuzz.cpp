// Any README.md is refused, or gives a card whose lineage reads back the same.
#include "base/error.h"
#include "run/card/model_card.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  keel::ModelCard card{.dtype = "float32"};
  try {
    card.lineage = keel::read_model_card({reinterpret_cast<const char*>(data), size}, "README.md")
                       .lineage.value_or(keel::Lineage());
  } catch (const keel::InputError&) {
    return 0;
  }
  const keel::Lineage again = keel::read_model_card(card.text(), "README.md").lineage.value();
  if (keel::lineage_json(again) != keel::lineage_json(card.lineage)) __builtin_trap();
  return 0;
}
