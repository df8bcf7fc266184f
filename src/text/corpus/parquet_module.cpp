// keel-parquet.so. It reads page by page, so a row group may be larger than memory.
#include <arrow/extension_type.h>
#include <arrow/memory_pool.h>
#include <arrow/type.h>
#include <fmt/format.h>
#include <parquet/arrow/schema.h>
#include <parquet/column_scanner.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>

#include <chrono>
#include <functional>
#include <stdexcept>

#include "text/corpus/parquet_table.h"

namespace keel {
namespace {

using Type = ParquetColumn::Type;

// Some writers mark JSON only in the Arrow schema that they store beside Parquet's.
bool is_arrow_json(const parquet::arrow::SchemaManifest& manifest, int column) {
  const parquet::arrow::SchemaField* leaf = nullptr;
  if (!manifest.GetColumnField(column, &leaf).ok()) return false;
  const arrow::DataType& type = *leaf->field->type();
  return type.id() == arrow::Type::EXTENSION &&
         static_cast<const arrow::ExtensionType&>(type).extension_name() == kArrowJson;
}

ParquetColumn describe(const parquet::ColumnDescriptor& column, bool is_json) {
  const parquet::LogicalType& logical = *column.logical_type();
  const parquet::Type::type physical = column.physical_type();
  ParquetColumn result = {
      .name = column.path()->ToDotString(),
      .type_name = logical.is_none() ? parquet::TypeToString(physical) : logical.ToString()};
  if (column.max_repetition_level() > 0) {
    // The rest of the path is Parquet's spelling of a list.
    result.name = result.name.substr(0, result.name.find(".list."));
    result.type_name = "list";
  } else if (physical == parquet::Type::BYTE_ARRAY) {
    if (logical.is_none() || logical.is_string() || logical.is_enum()) result.type = Type::kString;
    if (is_json || logical.is_JSON()) result.type = Type::kJson;
  } else if (logical.is_null()) {
    result.type = Type::kString;  // pyarrow's type for a column of nulls alone
  } else if (physical != parquet::Type::INT96 && physical != parquet::Type::FIXED_LEN_BYTE_ARRAY) {
    if (logical.is_none() || logical.is_int() || logical.is_date()) result.type = Type::kScalar;
  }
  return result;
}

template <class Stored>
void write_cell(const Stored& value, const parquet::ColumnDescriptor& column, std::string& out) {
  if constexpr (std::is_same_v<Stored, parquet::ByteArray>) {
    if (value.len > 0) out.append(reinterpret_cast<const char*>(value.ptr), value.len);
  } else if constexpr (std::is_same_v<Stored, int32_t> || std::is_same_v<Stored, int64_t>) {
    if (column.logical_type()->is_date()) {
      const std::chrono::year_month_day date{std::chrono::sys_days(std::chrono::days(value))};
      out += fmt::format("{:04}-{:02}-{:02}", static_cast<int>(date.year()),
                         static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()));
    } else if (column.sort_order() == parquet::SortOrder::UNSIGNED) {
      out += std::to_string(static_cast<std::make_unsigned_t<Stored>>(value));
    } else {
      out += std::to_string(value);
    }
  } else {
    out += fmt::format("{}", value);
  }
}

// Appends the next cell of one column of one row group.
using Cursor = std::function<void(ParquetRows&)>;

template <class Physical>
Cursor typed_cursor(const std::shared_ptr<parquet::ColumnReader>& reader) {
  const auto scanner = std::make_shared<parquet::TypedScanner<Physical>>(reader, /*batch_size=*/64,
                                                                         arrow::system_memory_pool());
  return [scanner](ParquetRows& rows) {
    typename Physical::c_type value{};
    int16_t definition = -1;
    int16_t repetition = 0;
    bool is_null = false;
    if (!scanner->Next(&value, &definition, &repetition, &is_null) || definition < 0)
      throw std::runtime_error("a column has too few values");
    const size_t start = rows.bytes.size();
    if (!is_null) write_cell(value, *scanner->descr(), rows.bytes);
    rows.lengths.push_back(is_null ? std::nullopt : std::optional(rows.bytes.size() - start));
  };
}

Cursor make_cursor(const std::shared_ptr<parquet::ColumnReader>& reader) {
  switch (reader->type()) {
    case parquet::Type::BYTE_ARRAY:
      return typed_cursor<parquet::ByteArrayType>(reader);
    case parquet::Type::BOOLEAN:
      return typed_cursor<parquet::BooleanType>(reader);
    case parquet::Type::INT32:
      return typed_cursor<parquet::Int32Type>(reader);
    case parquet::Type::INT64:
      return typed_cursor<parquet::Int64Type>(reader);
    case parquet::Type::FLOAT:
      return typed_cursor<parquet::FloatType>(reader);
    case parquet::Type::DOUBLE:
      return typed_cursor<parquet::DoubleType>(reader);
    default:
      throw std::runtime_error("a column's type is not supported");
  }
}

class Table final : public ParquetTable {
 public:
  explicit Table(const char* path) {
    parquet::ReaderProperties properties(arrow::system_memory_pool());
    properties.enable_buffered_stream();
    properties.set_page_checksum_verification(true);
    file_ = parquet::ParquetFileReader::OpenFile(path, /*memory_map=*/false, properties);
    metadata_ = file_->metadata();
  }

  std::vector<ParquetColumn> columns() const override {
    std::vector<ParquetColumn> columns;
    columns.reserve(metadata_->num_columns());
    // Arrow may not know the type of a column that is never read.
    parquet::arrow::SchemaManifest manifest;
    const bool has_manifest =
        parquet::arrow::SchemaManifest::Make(metadata_->schema(), metadata_->key_value_metadata(),
                                             parquet::ArrowReaderProperties(), &manifest)
            .ok();
    for (int i = 0; i < metadata_->num_columns(); ++i)
      columns.push_back(
          describe(*metadata_->schema()->Column(i), has_manifest && is_arrow_json(manifest, i)));
    return columns;
  }

  int64_t row_count() const override { return metadata_->num_rows(); }
  void select(const std::vector<int>& columns) override { selected_ = columns; }

  ParquetRows read(size_t bytes) override {
    ParquetRows rows;
    while (rows.bytes.size() + rows.lengths.size() * sizeof(size_t) < bytes && has_row()) {
      for (const Cursor& append_next : cursors_) append_next(rows);
      --rows_left_;
    }
    return rows;
  }

 private:
  bool has_row() {
    while (rows_left_ <= 0 && next_group_ < metadata_->num_row_groups()) {
      cursors_.clear();
      group_ = file_->RowGroup(next_group_++);
      rows_left_ = group_->metadata()->num_rows();
      if (rows_left_ <= 0) continue;
      rows_promised_ += static_cast<uint64_t>(rows_left_);
      for (const int column : selected_) cursors_.push_back(make_cursor(group_->Column(column)));
    }
    if (rows_left_ <= 0 && rows_promised_ != static_cast<uint64_t>(row_count())) {
      throw std::runtime_error("its row groups do not add up to its count of rows");
    }
    return rows_left_ > 0;
  }

  std::unique_ptr<parquet::ParquetFileReader> file_;
  std::shared_ptr<parquet::FileMetaData> metadata_;
  std::vector<int> selected_;
  std::shared_ptr<parquet::RowGroupReader> group_;
  std::vector<Cursor> cursors_;
  int next_group_ = 0;
  int64_t rows_left_ = 0;
  uint64_t rows_promised_ = 0;
};

}  // namespace

ParquetTable* keel_open_parquet_table(const char* path) { return new Table(path); }

}  // namespace keel
