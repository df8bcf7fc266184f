// A recipe's [data] table.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/base/json_fwd.h"
#include "core/text/corpus/corpus_options.h"

namespace keel {

class TableReader;

struct SourceRecipe {
  std::string name;
  std::vector<std::string> files;  // as written, relative to the recipe
  std::optional<double> weight;
  std::optional<double> repeat;
  CorpusOptions corpus;
};

struct DataRecipe {
  int64_t seq_len = 0;
  double validation = 0;
  double temperature = 1;
  bool isolate_documents = true;
  std::vector<SourceRecipe> sources;
};

DataRecipe read_data_recipe(const TableReader& data);
// Adds the data's part of fixed_settings to the flat object `settings`.
void add_fixed_data_settings(const DataRecipe& data, Json& settings);

}  // namespace keel
