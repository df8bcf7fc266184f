// Finds a table's header and dialect in its first lines.
#pragma once

#include <string>
#include <vector>

#include "text/corpus/csv_row.h"
#include "text/corpus/record_sink.h"
#include "text/corpus/text_stream.h"

namespace keel {

struct CsvHeader {
  CsvDialect dialect;
  size_t bytes = 0;       // from the file's start to its first record
  std::string line;       // as written, trimmed
  size_t width = 0;       // a row has at least this many cells
  size_t cell_count = 0;  // and nothing in any past this many
  std::vector<std::string> names;
  std::vector<size_t> columns;  // for each of Reading::fields()
  std::vector<std::string> remarks;
};

// The header is the first line that names all the fields. Refuses a table that has none.
CsvHeader find_csv_header(const TextStream& stream, const Reading& reading, bool expect_tabs);

}  // namespace keel
