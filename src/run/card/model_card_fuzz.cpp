// Any README.md is refused, or gives a card whose lineage reads back the same.
#include "run/card/model_card.h"
#include "support/fuzzer.h"

void keel::fuzz(std::string_view input) {
  ModelCard card{.dtype = "float32"};
  card.lineage = read_model_card(std::string(input), "README.md").lineage.value_or(Lineage());
  must_accept([&] {
    const Lineage again = read_model_card(card.text(), "README.md").lineage.value();
    if (lineage_json(again) != lineage_json(card.lineage)) fail("the lineage changed on the way");
  });
}
