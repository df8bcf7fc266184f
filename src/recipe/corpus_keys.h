// The keys of a recipe's source that say how its files are read.
#pragma once

#include <string>

#include "recipe/table_reader.h"
#include "text/corpus/corpus_options.h"

namespace keel {

// Reads format, encoding, document, field, join, delimiter, quoting, filter, split_by, group_by and
// skip_bad_records. `source_name` is for the reader's messages.
CorpusOptions read_corpus_options(const TableReader& source, const std::string& source_name);

}  // namespace keel
