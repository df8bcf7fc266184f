// The README.md that goes with an export. It ends with its lineage as JSON, for the next card to build on.
#pragma once

#include "run/card/lineage.h"

namespace keel {

enum class CardKind : uint8_t { kModel, kAdapter, kGguf };

struct ModelCard {
  Lineage lineage;
  CardKind kind = CardKind::kModel;
  std::string dtype;          // of the files, by their format's name for it; an adapter's is left out
  std::string rounding_cost;  // a table of what storing them so does to perplexity; may be empty

  // The name of the last run, or else of the base.
  std::string title() const;
  std::vector<std::string> tags() const;
  // Markdown, with the hub's front matter.
  std::string text() const;
};

// What can be learnt from any model's card, whoever wrote it.
struct ReadCard {
  std::optional<Lineage> lineage;
  bool is_adapter = false;  // Keel wrote the card for one
  std::string license;
  std::string license_name;
  std::string license_link;  // may be relative to the card
};

// Refuses a damaged lineage, naming `file`.
ReadCard read_model_card(std::string text, const Path& file);

}  // namespace keel
