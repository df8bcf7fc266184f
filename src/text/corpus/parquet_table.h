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
class ParquetTable {
 public:
  virtual ~ParquetTable() = default;
  virtual std::vector<ParquetColumn> columns() const = 0;
  virtual int64_t row_count() const = 0;
  // Chooses the columns that read() gives, by index; none may be unsupported.
  virtual void select(const std::vector<int>& columns) = 0;
  // The next rows, of about `bytes` in all; none at the end.
  virtual ParquetRows read(size_t bytes) = 0;
};

// Whole rows, for dialogues. Its functions throw likewise.
class ParquetRecords {
 public:
  virtual ~ParquetRecords() = default;
  virtual int64_t row_count() const = 0;
  // The next rows as JSON Lines, of about `bytes` in all; none at the end.
  virtual std::string read(size_t bytes) = 0;
};

// The module's entries. The caller owns the results.
extern "C" ParquetTable* keel_open_parquet_table(const char* path);
extern "C" ParquetRecords* keel_open_parquet_records(const char* path);

}  // namespace keel
