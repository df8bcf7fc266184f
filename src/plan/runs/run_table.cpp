#include "plan/runs/run_table.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <map>

#include "base/bare_name.h"
#include "base/encoding.h"
#include "base/error.h"
#include "base/suggest.h"
#include "base/units.h"
#include "plan/model_shapes.h"
#include "text/corpus/csv_header.h"

namespace keel {
namespace {

constexpr int64_t kMaxRunTableBytes = int64_t{64} << 20;
constexpr int64_t kMostSize = 1 << 24;
constexpr int64_t kMostDegree = 1 << 20;
constexpr int64_t kMostLayers = 4096;
constexpr int64_t kMostRuns = 100'000;

std::string cell_text(const CsvCell& cell) {
  std::string scratch;
  return std::string(trimmed(cell.text(scratch)));
}

struct RunColumn {
  std::string name;  // as written
  size_t index = 0;
  bool is_read = false;
};
// By their bare names.
using RunColumns = std::map<std::string, RunColumn>;

// The first that matches counts.
template <class Value>
using CellChoices = std::vector<std::pair<Value, std::vector<std::string_view>>>;

// Typed, checked reading of one row's cells. It marks the columns that it is asked for as read.
struct RunRow {
  RunColumns& columns;
  const CsvRow& row;
  std::string place;
  bool decimal_comma;

  std::string text(std::string_view column) const {
    const auto found = columns.find(bare_name(column));
    if (found == columns.end()) return "";
    found->second.is_read = true;
    return found->second.index < row.cells.size() ? cell_text(row.cells[found->second.index]) : "";
  }

  std::optional<double> number(std::string_view column) const {
    const std::optional<double> value = any_number(column);
    if (value && !(*value >= 1e-9 && *value <= 1e15)) reject(column, "must be a number above 0");
    return value;
  }

  std::optional<int64_t> integer(std::string_view column, int64_t lowest, int64_t highest) const {
    const std::optional<double> value = any_number(column);
    if (!value) return std::nullopt;
    // "32.000" is thirty-two thousand in much of the world.
    const std::string written = text(column);
    const size_t mark = written.find_last_of(".,");
    if (*value >= 1 && *value < 1000 && mark != std::string::npos && mark + 4 == written.size())
      reject(column, "must be a whole number without separators");
    if (!(*value >= lowest && *value <= highest) || std::trunc(*value) != *value) {
      reject(column, fmt::format("must be a whole number from {} to {}", lowest, format_count(highest)));
    }
    return static_cast<int64_t>(*value);
  }

  int64_t required(std::string_view column, int64_t highest) const {
    const std::optional<int64_t> value = integer(column, 1, highest);
    if (!value) refuse("{}: {} is empty, and no run can be predicted without it; fill it in", place, column);
    return *value;
  }

  // Each choice has its name and then its other spellings. With `unknown`, a word that is none of them is
  // described there, and counts as an empty cell.
  template <class Value>
  std::optional<Value> choice(std::string_view column, const CellChoices<Value>& choices,
                              std::vector<std::string>* unknown = nullptr) const {
    if (is_empty(column)) return std::nullopt;
    std::string written = text(column);
    if (written.ends_with(".0")) written.resize(written.size() - 2);
    const std::string bare = bare_name(written);
    std::vector<std::string> names;
    for (const auto& [value, spellings] : choices) {
      for (const std::string_view spelling : spellings) {
        // A variant has what it varies in its name, as "mxfp8" and "amp_bf16" do.
        if (spelling.size() > 2 ? contains(bare, spelling) : bare == spelling) return value;
      }
      names.emplace_back(spellings.front());
    }
    if (unknown == nullptr) reject(column, "must be " + list_choices(names));
    unknown->push_back(fmt::format("{} = {} is not {}; the cell is taken to be empty", column, quote(written),
                                   list_choices(names)));
    return std::nullopt;
  }

  std::optional<bool> flag(std::string_view column) const {
    return choice<bool>(column,
                        {{false, {"0", "false", "no", "n", "off"}}, {true, {"1", "true", "yes", "y", "on"}}});
  }

  bool is_empty(std::string_view column) const {
    const std::string written = text(column);
    const std::string bare = bare_name(written);
    return written.empty() || written == "-" || written == "?" || bare == "na" || bare == "nan" ||
           bare == "null";
  }

  std::optional<double> any_number(std::string_view column) const {
    if (is_empty(column)) return std::nullopt;
    std::string written = text(column);
    if (decimal_comma) std::ranges::replace(written, ',', '.');
    double value = 0;
    const auto [end, error] = std::from_chars(written.data(), written.data() + written.size(), value);
    if (error != std::errc() || end != written.data() + written.size()) {
      reject(column, "must be a number without units or separators");
    }
    return value;
  }

  [[noreturn]] void reject(std::string_view column, const std::string& rule) const {
    refuse("{}: {} = {} {}; correct it, or leave the cell empty", place, column, quote(text(column)), rule);
  }
};

RunSetup read_setup(const RunRow& row, std::vector<std::string>& warnings) {
  const auto size = [&](std::string_view column) { return row.integer(column, 1, kMostSize); };
  const auto degree = [&](std::string_view column) { return row.integer(column, 1, kMostDegree); };
  const bool has_config = !row.is_empty("config");
  return {
      .arch = row.text("arch"),
      .accelerator = row.text("accelerator"),
      .framework = row.text("framework"),
      .config = has_config ? row.text("config") : "",
      .layers = has_config ? row.integer("layers", 1, kMostLayers).value_or(0)
                           : row.required("layers", kMostLayers),
      .hidden = has_config ? degree("hidden").value_or(0) : row.required("hidden", kMostDegree),
      .seq_len = row.required("seq_len", kMostSize),
      .heads = row.integer("heads", 1, kMostLayers),
      .kv_heads = row.integer("kv_heads", 1, kMostLayers),
      .ffn = size("ffn"),
      .vocab = size("vocab"),
      .gpus = degree("gpus"),
      .gpus_per_node = row.integer("gpus_per_node", 1, kMostLayers),
      .tp = degree("tp"),
      .pp = row.integer("pp", 1, kMostLayers),
      .dp = degree("dp"),
      .cp = degree("cp"),
      .ep = degree("ep"),
      .virtual_stages = row.integer("virtual_stages", 1, kMostLayers),
      .zero_stage = row.integer("zero_stage", 0, 3),
      .micro_batch = size("micro_batch"),
      .global_batch = size("global_batch"),
      .inter_node_gbps_per_node = row.number("inter_node_gbps_per_node"),
      .recompute = row.choice<Recompute>("recompute",
                                         {{Recompute::kSelective, {"selective", "partial"}},
                                          {Recompute::kFull, {"full", "yes", "1", "true", "on"}},
                                          {Recompute::kNone, {"none", "no", "0", "false", "off"}}},
                                         &warnings),
      .precision = row.choice<NumberFormat>("precision",
                                            {{NumberFormat::kFp8, {"fp8", "float8"}},
                                             {NumberFormat::kBf16, {"bf16", "bfloat16"}},
                                             {NumberFormat::kFp16, {"fp16", "float16", "half"}},
                                             {NumberFormat::kFp32, {"fp32", "float32"}}},
                                            &warnings),
      .schedule = row.choice<Schedule>("schedule",
                                       {{Schedule::kInterleaved, {"interleaved"}},
                                        {Schedule::kZeroBubble, {"zerobubble"}},
                                        {Schedule::kOneFOneB, {"1f1b"}}},
                                       &warnings),
      .sequence_parallel = row.flag("sequence_parallel"),
      // It is often given as its version.
      .flash_attention = row.choice<bool>(
          "flash_attention",
          {{false, {"0", "false", "no", "n", "off", "none"}},
           {true, {"1", "true", "yes", "y", "on", "2", "3", "v1", "v2", "v3", "fa1", "fa2", "fa3", "flash"}}},
          &warnings),
      .tied = row.flag("tied")};
}

PublishedRun read_run(const RunRow& row, size_t number) {
  PublishedRun run{.id = row.text("id"),
                   .source = row.text("source"),
                   .place = row.place,
                   .step_seconds = row.number("step_seconds"),
                   .peak_memory_gib = row.number("peak_memory_gib"),
                   .oom = row.flag("oom")};
  run.setup = read_setup(row, run.warnings);
  if (run.id.empty()) run.id = std::to_string(number);
  if (const auto rate = row.number("tokens_per_second");
      rate && !run.step_seconds && run.setup.global_batch) {
    run.step_seconds = static_cast<double>(*run.setup.global_batch * run.setup.seq_len) / *rate;
  }
  const std::string notes = ';' + row.text("notes");
  constexpr std::string_view kSweep = ";sweep=";
  if (const size_t at = notes.find(kSweep); at != std::string::npos) {
    run.sweep = notes.substr(at + kSweep.size(), notes.find(';', at + 1) - at - kSweep.size());
  }
  return run;
}

constexpr std::array kNeededColumns = {"layers", "hidden", "seq_len", "accelerator", "global_batch"};

// A config gives the model's shape.
bool stands_for(const std::string& column, std::string_view needed) {
  return column == bare_name(needed) || (column == "config" && (needed == "layers" || needed == "hidden"));
}

HeaderMatch match_header(const CsvHeader& line) {
  const size_t known = std::ranges::count_if(kNeededColumns, [&](const char* name) {
    return std::ranges::any_of(line.names,
                               [&](const std::string& given) { return stands_for(bare_name(given), name); });
  });
  return {known, known == kNeededColumns.size()};
}

RunColumns read_columns(const CsvHeader& header, const std::string& file_name) {
  if (header.match.known == 0) {
    refuse(
        "{}: has no header with the column `layers`; a table of runs is plain CSV that starts like "
        "id,layers,hidden,heads,seq_len,accelerator,gpus,tp,pp,global_batch",
        file_name);
  }
  RunColumns columns;
  for (size_t i = 0; i < header.names.size(); ++i) {
    const std::string name(trimmed(header.names[i]));
    if (!bare_name(name).empty() && !columns.emplace(bare_name(name), RunColumn{name, i}).second)
      refuse("{}:{}: two columns are named {}; remove one", file_name, header.line, quote(name));
  }
  for (const char* name : kNeededColumns) {
    if (std::ranges::none_of(columns, [&](const auto& column) { return stands_for(column.first, name); }))
      refuse("{}:{}: has no column {}; add it", file_name, header.line, name);
  }
  return columns;
}

ModelSpec read_config(const Path& path, const std::string& place) {
  const Path file = fs::is_directory(path) ? path / "config.json" : path;
  if (!fs::is_regular_file(file))
    refuse("{}: its config, {}, is not there; give the path of a config.json, from the table's folder", place,
           file);
  return read_model_shape(file);
}

}  // namespace

std::vector<PublishedRun> parse_run_table(std::string_view text, const std::string& file_name) {
  const CsvHeader header = find_csv_header(text, match_header);
  const CsvDialect dialect = {header.dialect.delimiter, header.dialect.newline, /*quoted=*/true,
                              /*padded=*/true};
  RunColumns columns = read_columns(header, file_name);
  size_t width = 0;
  for (const auto& [name, column] : columns) width = std::max(width, column.index + 1);

  std::vector<PublishedRun> runs;
  std::string_view rest = text.substr(header.end);
  int64_t line = 1 + std::ranges::count(text.substr(0, header.end), dialect.newline);
  for (CsvRow row; !rest.empty(); line += std::ranges::count(row.raw, dialect.newline)) {
    row.take(rest, dialect);
    const std::string place = fmt::format("{}:{}", file_name, line);
    if (row.flaw != CsvRow::Flaw::kNone)
      refuse(
          "{}: has a stray quote, or too many cells; put a cell with quotes in quotes, and double those "
          "within",
          place);
    // Markdown ends a block with ```, and DOS a file with Ctrl-Z.
    if (row.width() == 0 || row.raw.starts_with('#') || row.raw.starts_with("```") || row.raw == "\x1a")
      continue;
    if (row.width() > width || row.cells.size() < width) {
      refuse(
          "{}: has {} cells, and the header {}; give every row all its cells, and put one with a \"{}\" in "
          "quotes",
          place, row.cells.size(), width, dialect.delimiter);
    }
    if (const std::string first = bare_name(cell_text(row.cells.front())); first == "total" || first == "sum")
      refuse("{}: is a row of totals, and no run; remove it, or give the run another id", place);
    if (std::ssize(runs) == kMostRuns)
      refuse("{}: a table may have at most {} runs; split it", place, format_count(kMostRuns));
    runs.push_back(read_run({columns, row, place, dialect.delimiter == ';'}, runs.size() + 1));
  }
  if (runs.empty()) refuse("{}: has a header but no runs; add a row for each", file_name);
  // A misspelt column would otherwise pass for an empty one.
  for (const auto& [name, column] : columns) {
    if (!column.is_read && name != "modelname")
      runs.front().warnings.push_back(
          fmt::format("the column {} is not one that Keel reads", quote(column.name)));
  }
  return runs;
}

std::vector<PublishedRun> read_run_table(const Path& file, const std::string& encoding) {
  std::vector<PublishedRun> runs =
      parse_run_table(read_text_file(file, kMaxRunTableBytes, encoding), file.string());
  std::map<std::string, std::shared_ptr<const Cluster>> clusters;
  std::map<std::string, std::shared_ptr<const ModelSpec>> specs;
  for (PublishedRun& run : runs) {
    if (!run.setup.config.empty()) {
      auto& spec = specs[run.setup.config];
      if (!spec)
        spec = std::make_shared<ModelSpec>(read_config(file.parent_path() / run.setup.config, run.place));
      run.setup.spec = spec;
      run.setup.layers = std::ssize(spec->blocks);
      run.setup.hidden = spec->hidden_size;
    }
    const std::string& name = run.setup.accelerator;
    if (!name.ends_with(".toml")) continue;
    auto& cluster = clusters[name];
    if (!cluster) cluster = std::make_shared<Cluster>(load_cluster(file.parent_path() / name));
    run.setup.cluster = cluster;
  }
  return runs;
}

}  // namespace keel
