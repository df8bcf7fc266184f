// Reads a Parquet file through the module beside the program.
#include <dlfcn.h>

#include <algorithm>

#include "base/error.h"
#include "base/system.h"
#include "base/units.h"
#include "text/corpus/formats.h"
#include "text/corpus/json_record.h"
#include "text/corpus/parquet_table.h"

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

void parse_json_rows(ParquetRows& rows, int64_t row, RecordSink& sink) {
  rows.bytes.reserve(rows.bytes.size() + kPaddingBytes);
  JsonRecordParser parser(sink, /*allow_strings=*/false);
  std::string_view rest = rows.bytes;
  for (const std::optional<size_t>& length : rows.lengths) {
    parser.parse(rest.substr(0, *length), row++, /*ends_file=*/false);
    rest.remove_prefix(*length);
  }
}

Value cell_value(std::string_view cell, const ParquetColumn& column, std::string_view field,
                 JsonCellParser& parser) {
  if (column.type == ParquetColumn::Type::kJson)
    return parser.fetch(cell, field.substr(std::min(column.name.size() + 1, field.size())));
  return {column.type == ParquetColumn::Type::kString ? Value::Kind::kString : Value::Kind::kScalar, cell};
}

// There is one of `columns` for each of the reading's fields.
void parse_cells(const ParquetRows& rows, int64_t row, const std::vector<ParquetColumn>& columns,
                 RecordSink& sink) {
  std::vector<Value> values(columns.size());
  std::vector<JsonCellParser> parsers(columns.size());
  const std::function<std::vector<std::string>()> names = [&] {
    std::vector<std::string> found;
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i].kind == Value::Kind::kMissing && found.empty())
        parsers[i].list(columns[i].name + '.', found);
    }
    return found;
  };
  std::string_view rest = rows.bytes;
  for (auto length = rows.lengths.begin(); length != rows.lengths.end(); ++row) {
    bool is_text = true;
    for (size_t i = 0; i < values.size(); ++i, ++length) {
      const std::string_view cell = rest.substr(0, length->value_or(0));
      rest.remove_prefix(cell.size());
      is_text = is_text && sink.check_cell(cell, row);
      values[i] = length->has_value() ? cell_value(cell, columns[i], sink.reading().fields()[i], parsers[i])
                                      : Value{Value::Kind::kNull};
    }
    if (is_text) sink.add(values, row, names);
  }
}

class ParquetReader final : public CorpusReader {
 public:
  ParquetReader(std::shared_ptr<Reading> reading, CorpusLimits limits)
      : reading_(std::move(reading)),
        limits_(limits),
        file_bytes_(static_cast<int64_t>(fs::file_size(reading_->file()))) {
    const Path& file = reading_->file();
    if (reading_->options().dialogues) {
      const auto open = load_module<decltype(keel_open_parquet_records)>(file, "keel_open_parquet_records");
      guarded(file, [&] { source_.reset(open(file.c_str())); });
      return;
    }
    const auto open = load_module<decltype(keel_open_parquet_table)>(file, "keel_open_parquet_table");
    std::unique_ptr<ParquetTable> table;
    std::vector<ParquetColumn> columns;
    guarded(file, [&] {
      table.reset(open(file.c_str()));
      columns = table->columns();
    });
    std::vector<int> chosen;
    for (size_t field = 0; field < reading_->fields().size(); ++field) {
      chosen.push_back(find_column(columns, field));
      columns_.push_back(columns[chosen.back()]);
    }
    table->select(chosen);
    source_ = std::move(table);
  }

  std::unique_ptr<CorpusChunk> next() override {
    ParquetRows rows;
    guarded(reading_->file(), [&] { rows = source_->read(limits_.chunk_bytes); });
    if (rows.lengths.empty()) return nullptr;
    const int64_t first_row = rows_read_ + 1;
    for (auto length = rows.lengths.begin(); length != rows.lengths.end(); ++rows_read_) {
      size_t bytes = 0;
      for (size_t i = 0; i < std::max<size_t>(columns_.size(), 1); ++i) bytes += (length++)->value_or(0);
      if (bytes <= limits_.record_bytes) continue;
      refuse("{}:{}: a record may have at most {}, and this one is longer; split it", reading_->file(),
             rows_read_ + 1, format_bytes(static_cast<int64_t>(limits_.record_bytes)));
    }
    auto parse = [columns = columns_, rows = std::move(rows), first_row](RecordSink& sink) mutable {
      columns.empty() ? parse_json_rows(rows, first_row, sink) : parse_cells(rows, first_row, columns, sink);
    };
    return std::make_unique<RecordChunk>(reading_, std::move(parse));
  }

  // Columns that are not chosen are never read, so this goes by rows.
  int64_t bytes_read() const override {
    const int64_t rows = source_->row_count();
    const double share = rows_read_ >= rows ? 1 : static_cast<double>(rows_read_) / static_cast<double>(rows);
    return static_cast<int64_t>(static_cast<double>(file_bytes_) * share);
  }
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
  std::unique_ptr<ParquetSource> source_;
  std::vector<ParquetColumn> columns_;  // none for dialogues
  int64_t rows_read_ = 0;
};

}  // namespace

std::unique_ptr<CorpusReader> open_parquet(std::shared_ptr<Reading> reading, CorpusLimits limits) {
  return std::make_unique<ParquetReader>(std::move(reading), limits);
}

}  // namespace keel
