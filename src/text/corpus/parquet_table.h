// The interface of the module that reads Parquet. libparquet brings dozens of shared libraries, which `keel`
// must not load at every start, so only the module links it. Both sides come from one build.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace keel {

// The extension type of a column whose cells are the text of a JSON value, and stand for that value.
inline constexpr const char* kArrowJson = "arrow.json";

struct ParquetColumn {
  enum class Type : uint8_t { kString, kScalar, kJson, kUnsupported };
  std::string name;  // dotted inside a struct
  Type type = Type::kUnsupported;
  std::string type_name;
};

// Cells row by row, numbers written out.
struct ParquetRows {
  std::string bytes;
  std::vector<std::optional<size_t>> lengths;  // nothing for null
};

// Its functions throw std::exception for a damaged file.
class ParquetSource {
 public:
  virtual ~ParquetSource() = default;
  virtual int64_t row_count() const = 0;
  // The next rows, of about `bytes` in all; none at the end.
  virtual ParquetRows read(size_t bytes) = 0;
};

class ParquetTable : public ParquetSource {
 public:
  virtual std::vector<ParquetColumn> columns() const = 0;
  // Chooses the columns that read() gives, by index; none may be unsupported.
  virtual void select(const std::vector<int>& columns) = 0;
};

// The module's entries. The caller owns the results. The second, for dialogues, gives a row as one cell of
// JSON.
extern "C" ParquetTable* keel_open_parquet_table(const char* path);
extern "C" ParquetSource* keel_open_parquet_records(const char* path);

}  // namespace keel
