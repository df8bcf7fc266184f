// The part of keel-parquet.so that gives whole rows, lists and all, as JSON.
#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <parquet/arrow/reader.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>

#include <stdexcept>

#include "text/corpus/json_cutter.h"
#include "text/corpus/json_string.h"
#include "text/corpus/parquet_table.h"

namespace keel {
namespace {

using Type = arrow::Type;

void check(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <class T>
T checked(arrow::Result<T> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

void append_value(const arrow::Array& array, int64_t row, std::string& json);

template <class List>
void append_list(const arrow::Array& array, int64_t row, std::string& json) {
  const auto& list = static_cast<const List&>(array);
  json += '[';
  for (int64_t i = 0; i < list.value_length(row); ++i) {
    if (i > 0) json += ',';
    append_value(*list.values(), list.value_offset(row) + i, json);
  }
  json += ']';
}

// A struct has every field that any row has, so a null stands for a field that this row lacks.
void append_struct(const arrow::StructArray& fields, int64_t row, bool keep_nulls, std::string& json) {
  json += '{';
  for (int i = 0; i < fields.num_fields(); ++i) {
    if (!keep_nulls && fields.field(i)->IsNull(row)) continue;
    if (json.back() != '{') json += ',';
    append_json_string(json, fields.struct_type()->field(i)->name());
    json += ':';
    append_value(*fields.field(i), row, json);
  }
  json += '}';
}

void append_scalar(const arrow::Array& array, int64_t row, std::string& json) {
  const std::string text = checked(array.GetScalar(row))->ToString();
  if (array.type_id() != Type::BOOL && !arrow::is_numeric(array.type_id())) {
    append_json_string(json, text);
  } else {
    json += text.ends_with("nan") || text.ends_with("inf") ? "null" : text;
  }
}

std::string_view string_at(const arrow::Array& array, int64_t row) {
  if (array.type_id() == Type::STRING) return static_cast<const arrow::StringArray&>(array).GetView(row);
  if (array.type_id() == Type::LARGE_STRING)
    return static_cast<const arrow::LargeStringArray&>(array).GetView(row);
  return static_cast<const arrow::StringViewArray&>(array).GetView(row);
}

// A cell that could reach into the JSON around it makes its record invalid, and so a bad record. The reader
// of the record checks the rest.
void append_json_cell(std::string_view cell, std::string& json) {
  const size_t first = cell.find_first_not_of(" \t\r\n");
  const bool is_word = cell.find_first_of("\"{}[],") == kNone;
  const bool is_one_value = first != kNone && (is_word || JsonValueScanner().length(cell.substr(first)) ==
                                                              cell.find_last_not_of(" \t\r\n") + 1 - first);
  if (is_one_value) json += cell;
  if (!is_one_value) append_json_string(json += '?', cell);
}

void append_value(const arrow::Array& array, int64_t row, std::string& json) {
  switch (array.IsNull(row) ? Type::NA : array.type_id()) {
    case Type::STRING:
    case Type::LARGE_STRING:
    case Type::STRING_VIEW:
      return append_json_string(json, string_at(array, row));
    case Type::LIST:
    case Type::MAP:
      return append_list<arrow::ListArray>(array, row, json);
    case Type::LARGE_LIST:
      return append_list<arrow::LargeListArray>(array, row, json);
    case Type::FIXED_SIZE_LIST:
      return append_list<arrow::FixedSizeListArray>(array, row, json);
    case Type::STRUCT:
      return append_struct(static_cast<const arrow::StructArray&>(array), row, /*keep_nulls=*/false, json);
    case Type::DICTIONARY: {
      const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
      return append_value(*coded.dictionary(), coded.GetValueIndex(row), json);
    }
    case Type::EXTENSION: {
      const auto& extended = static_cast<const arrow::ExtensionArray&>(array);
      if (extended.extension_type()->extension_name() == kArrowJson)
        return append_json_cell(string_at(*extended.storage(), row), json);
      return append_value(*extended.storage(), row, json);
    }
    case Type::NA:
      json += "null";
      return;
    case Type::BINARY:
    case Type::LARGE_BINARY:
    case Type::BINARY_VIEW:
    case Type::FIXED_SIZE_BINARY:
      // Neither text nor absent, so that an image is noticed.
      json += R"({"binary":true})";
      return;
    default:
      return append_scalar(array, row, json);
  }
}

class Records final : public ParquetSource {
 public:
  explicit Records(const char* path) {
    constexpr int64_t kBatchRows = 64;
    parquet::ReaderProperties properties(arrow::system_memory_pool());
    properties.enable_buffered_stream();
    properties.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties batching(/*use_threads=*/false);
    batching.set_batch_size(kBatchRows);
    batching.set_pre_buffer(false);
    batching.set_arrow_extensions_enabled(true);  // for JSON in a file that Arrow did not write
    parquet::arrow::FileReaderBuilder builder;
    check(builder.OpenFile(path, /*memory_map=*/false, properties));
    file_ = checked(builder.memory_pool(arrow::system_memory_pool())->properties(batching)->Build());
    batches_ = checked(file_->GetRecordBatchReader());
  }

  int64_t row_count() const override { return file_->parquet_reader()->metadata()->num_rows(); }

  ParquetRows read(size_t bytes) override {
    ParquetRows records;
    while (records.bytes.size() < bytes) {
      const std::shared_ptr<arrow::RecordBatch> batch = checked(batches_->Next());
      if (!batch) break;
      // A dictionary's indices are not checked on reading.
      check(batch->ValidateFull());
      const std::shared_ptr<arrow::StructArray> rows = checked(batch->ToStructArray());
      for (int64_t row = 0; row < rows->length(); ++row) {
        const size_t start = records.bytes.size();
        append_struct(*rows, row, /*keep_nulls=*/true, records.bytes);
        records.lengths.emplace_back(records.bytes.size() - start);
      }
    }
    return records;
  }

 private:
  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
};

}  // namespace

ParquetSource* keel_open_parquet_records(const char* path) { return new Records(path); }

}  // namespace keel
