#include "text/corpus/parquet_reader.h"

#include <dlfcn.h>

#include <algorithm>

#include "base/error.h"
#include "base/system.h"
#include "base/units.h"
#include "text/corpus/json_record.h"
#include "text/corpus/parquet_table.h"
#include "text/corpus/text_format.h"

namespace keel {
namespace {

// The module stays loaded for good, so its objects and exceptions may outlive any reader.
template <class Entry>
Entry* load_module(const Path& file, const char* name) {
  const Path module = program_folder() / "keel-parquet.so";
  if (!fs::exists(module)) {
    refuse("{}: is Parquet, which needs {}; build Keel with libparquet, or write the data as JSON Lines",
           file, module);
  }
  void* library = dlopen(module.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, name);
  if (entry == nullptr) fail("cannot load {}: {}", module, dlerror());
  return reinterpret_cast<Entry*>(entry);
}

void guarded(const Path& file, const std::function<void()>& action) {
  try {
    action();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    std::string_view reason = error.what();
    refuse("{}: the Parquet data is damaged or cut short ({}); copy or download the file again", file,
           reason.substr(0, reason.find('\n')));
  }
}

// Columns that are not chosen are never read, so this goes by rows.
int64_t share_of_bytes(int64_t file_bytes, int64_t rows_read, int64_t rows) {
  const double share = rows_read >= rows ? 1 : static_cast<double>(rows_read) / static_cast<double>(rows);
  return static_cast<int64_t>(static_cast<double>(file_bytes) * share);
}

void check_record_bytes(const Path& file, int64_t row, size_t bytes, const CorpusLimits& limits) {
  if (bytes <= limits.record_bytes) return;
  refuse("{}:{}: a record may have at most {}, and this one is longer; split it", file, row,
         format_bytes(static_cast<int64_t>(limits.record_bytes)));
}

class ParquetChunk final : public CorpusChunk {
 public:
  // There is one of `columns` for each of the reading's fields.
  ParquetChunk(std::shared_ptr<Reading> reading, std::vector<ParquetColumn> columns, ParquetRows rows,
               int64_t first_row)
      : reading_(std::move(reading)),
        columns_(std::move(columns)),
        rows_(std::move(rows)),
        first_row_(first_row) {}

  ReadCounts parse(const std::function<void(const Document&)>& take) override {
    RecordSink sink(*reading_, take);
    std::vector<Value> values(columns_.size());
    std::vector<JsonCellParser> parsers(columns_.size());
    const std::function<std::vector<std::string>()> names = [&] {
      std::vector<std::string> found;
      for (size_t i = 0; i < values.size(); ++i) {
        if (values[i].kind == Value::Kind::kMissing && found.empty())
          parsers[i].list(columns_[i].name + '.', found);
      }
      return found;
    };
    std::string_view rest = rows_.bytes;
    int64_t row = first_row_;
    for (auto length = rows_.lengths.begin(); length != rows_.lengths.end(); ++row) {
      bool is_text = true;
      for (size_t i = 0; i < values.size(); ++i, ++length) {
        const std::string_view cell = rest.substr(0, length->value_or(0));
        rest.remove_prefix(cell.size());
        is_text = is_text && sink.check_cell(cell, row);
        values[i] = length->has_value() ? value_in(cell, i, parsers[i]) : Value{Value::Kind::kNull};
      }
      if (is_text) sink.add(values, row, names);
    }
    return sink.finish();
  }

 private:
  Value value_in(std::string_view cell, size_t field, JsonCellParser& parser) const {
    const ParquetColumn& column = columns_[field];
    if (column.type != ParquetColumn::Type::kJson)
      return {column.type == ParquetColumn::Type::kString ? Value::Kind::kString : Value::Kind::kScalar,
              cell};
    const std::string_view name = reading_->fields()[field];
    return parser.fetch(cell, name.substr(std::min(column.name.size() + 1, name.size())));
  }

  std::shared_ptr<Reading> reading_;
  std::vector<ParquetColumn> columns_;
  ParquetRows rows_;
  int64_t first_row_;
};

class ParquetReader final : public CorpusReader {
 public:
  ParquetReader(std::shared_ptr<Reading> reading, CorpusLimits limits)
      : reading_(std::move(reading)),
        limits_(limits),
        file_bytes_(static_cast<int64_t>(fs::file_size(reading_->file()))) {
    const auto open =
        load_module<decltype(keel_open_parquet_table)>(reading_->file(), "keel_open_parquet_table");
    std::vector<ParquetColumn> columns;
    guarded(reading_->file(), [&] {
      table_.reset(open(reading_->file().c_str()));
      columns = table_->columns();
    });
    std::vector<int> chosen;
    for (size_t field = 0; field < reading_->fields().size(); ++field) {
      chosen.push_back(find_column(columns, field));
      columns_.push_back(columns[chosen.back()]);
    }
    table_->select(chosen);
  }

  std::unique_ptr<CorpusChunk> next() override {
    ParquetRows rows;
    guarded(reading_->file(), [&] { rows = table_->read(limits_.chunk_bytes); });
    if (rows.lengths.empty()) return nullptr;
    const int64_t first_row = rows_read_ + 1;
    rows_read_ += std::ssize(rows.lengths) / std::ssize(columns_);
    // A chunk ends with the row that fills it.
    size_t last_row_bytes = 0;
    for (const std::optional<size_t>& length : std::span(rows.lengths).last(columns_.size()))
      last_row_bytes += length.value_or(0);
    check_record_bytes(reading_->file(), rows_read_, last_row_bytes, limits_);
    return std::make_unique<ParquetChunk>(reading_, columns_, std::move(rows), first_row);
  }

  int64_t bytes_read() const override { return share_of_bytes(file_bytes_, rows_read_, table_->row_count()); }
  std::vector<std::string> remarks() const override { return reading_->remarks(); }

 private:
  int find_column(const std::vector<ParquetColumn>& columns, size_t field) const {
    const std::string& name = reading_->fields()[field];
    auto column = std::ranges::find(columns, name, &ParquetColumn::name);
    if (column == columns.end()) {
      column = std::ranges::find_if(columns, [&](const ParquetColumn& outer) {
        return outer.type == ParquetColumn::Type::kJson && name.starts_with(outer.name + '.');
      });
    }
    if (column == columns.end()) {
      std::vector<std::string> names(columns.size());
      std::ranges::transform(columns, names.begin(), &ParquetColumn::name);
      refuse("{}: {}", reading_->file(), reading_->describe_missing(field, names));
    }
    const bool is_text = field < reading_->options().fields.size();
    if (column->type == ParquetColumn::Type::kUnsupported ||
        (is_text && column->type == ParquetColumn::Type::kScalar)) {
      refuse("{}: the column {} has the type {}; choose a column of {}", reading_->file(), quote(name),
             column->type_name, is_text ? "strings" : "strings, numbers, truth values or dates");
    }
    if (std::ranges::count(columns, column->name, &ParquetColumn::name) > 1) {
      refuse("{}: two columns are named {}; rename one", reading_->file(), quote(column->name));
    }
    return static_cast<int>(column - columns.begin());
  }

  std::shared_ptr<Reading> reading_;
  CorpusLimits limits_;
  int64_t file_bytes_;
  std::unique_ptr<ParquetTable> table_;
  std::vector<ParquetColumn> columns_;
  int64_t rows_read_ = 0;
};

class RecordChunk final : public CorpusChunk {
 public:
  RecordChunk(std::shared_ptr<Reading> reading, std::string lines, int64_t first_row)
      : reading_(std::move(reading)), lines_(std::move(lines)), first_row_(first_row) {
    lines_.reserve(lines_.size() + kPaddingBytes);
  }

  ReadCounts parse(const std::function<void(const Document&)>& take) override {
    RecordSink sink(*reading_, take);
    JsonRecordParser parser(sink, /*allow_strings=*/false);
    std::string_view rest = lines_;
    for (int64_t row = first_row_; !rest.empty(); ++row)
      parser.parse(take_line(rest), row, /*ends_file=*/false);
    return sink.finish();
  }

 private:
  std::shared_ptr<Reading> reading_;
  std::string lines_;
  int64_t first_row_;
};

class RecordReader final : public CorpusReader {
 public:
  RecordReader(std::shared_ptr<Reading> reading, CorpusLimits limits)
      : reading_(std::move(reading)),
        limits_(limits),
        file_bytes_(static_cast<int64_t>(fs::file_size(reading_->file()))) {
    const auto open =
        load_module<decltype(keel_open_parquet_records)>(reading_->file(), "keel_open_parquet_records");
    guarded(reading_->file(), [&] { records_.reset(open(reading_->file().c_str())); });
  }

  std::unique_ptr<CorpusChunk> next() override {
    std::string lines;
    guarded(reading_->file(), [&] { lines = records_->read(limits_.chunk_bytes); });
    if (lines.empty()) return nullptr;
    const int64_t first_row = rows_read_ + 1;
    for (std::string_view rest = lines; !rest.empty();)
      check_record_bytes(reading_->file(), ++rows_read_, take_line(rest).size(), limits_);
    return std::make_unique<RecordChunk>(reading_, std::move(lines), first_row);
  }

  int64_t bytes_read() const override {
    return share_of_bytes(file_bytes_, rows_read_, records_->row_count());
  }
  std::vector<std::string> remarks() const override { return reading_->remarks(); }

 private:
  std::shared_ptr<Reading> reading_;
  CorpusLimits limits_;
  int64_t file_bytes_;
  std::unique_ptr<ParquetRecords> records_;
  int64_t rows_read_ = 0;
};

}  // namespace

std::unique_ptr<CorpusReader> open_parquet(std::shared_ptr<Reading> reading, CorpusLimits limits) {
  if (reading->options().dialogues) return std::make_unique<RecordReader>(std::move(reading), limits);
  return std::make_unique<ParquetReader>(std::move(reading), limits);
}

}  // namespace keel
