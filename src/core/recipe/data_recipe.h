// A recipe's [data] table.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace keel {

struct SourceRecipe {
  std::string name;
  std::vector<std::string> files;  // as written, relative to the recipe
  std::optional<double> weight;
  std::optional<double> repeat;
};

struct DataRecipe {
  int64_t seq_len = 0;
  double validation = 0;
  double temperature = 1;
  bool isolate_documents = true;
  std::vector<SourceRecipe> sources;
};

}  // namespace keel
