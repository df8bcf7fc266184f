// The rows of `sacct -P`. It quotes nothing, so a job's name or command line can hold delimiters and line
// ends. Such a row is put together again by the columns whose values have a known form.
#include <algorithm>

#include "simulate/workload/formats.h"
#include "simulate/workload/values.h"

namespace keel::sim {
namespace {

constexpr size_t kMostLinesOfRow = 2000;
constexpr size_t kMostExtraCells = 2000;

enum class Form : uint8_t {
  kOther,
  kFreeText,
  kJobId,
  kTime,
  kDuration,
  kCount,
  kState,
  kTres,
  kName,
  kList
};

Form form_of(const std::string& header) {
  static const std::vector<std::pair<Form, std::string_view>> forms = {
      {Form::kFreeText,
       "jobname comment admincomment systemcomment submitline workdir constraints extra container stdout "
       "stderr stdin wckey licenses"},
      {Form::kJobId, "jobid jobidraw"},
      {Form::kTime, "submit eligible start end"},
      {Form::kDuration, "elapsed timelimit timelimitraw cputime suspended totalcpu"},
      {Form::kCount,
       "elapsedraw alloccpus ncpus reqcpus allocnodes nnodes ntasks uid gid priority associd cputimeraw"},
      {Form::kState, "state"},
      {Form::kTres, "alloctres reqtres"},
      {Form::kName, "user account qos cluster exitcode reqmem"},
      {Form::kList, "nodelist partition flags allocgres reqgres"}};
  for (const auto& [form, names] : forms) {
    if (std::ranges::count(split_words(names), bare_header(header)) > 0) return form;
  }
  return Form::kOther;
}

bool has_form(std::string_view cell, Form form) {
  if (form == Form::kFreeText) return true;
  if (cell.find('\n') != std::string_view::npos) return false;
  cell = trimmed(cell);
  if (form == Form::kJobId) {
    const std::string_view job = cell.substr(0, cell.find('.'));
    return job.find_first_of("0123456789") == 0 &&
           job.find_first_not_of("0123456789_+[]-,:%") == std::string_view::npos;
  }
  if (is_missing(cell)) return true;
  switch (form) {
    case Form::kTime:
      return parse_date(cell) || parse_number(cell);
    case Form::kDuration:
      return parse_duration(cell) || cell == "UNLIMITED" || cell == "Partition_Limit" || cell == "INVALID";
    case Form::kCount:
      return parse_count(cell).has_value();
    case Form::kState:
      return cell.size() > 1 && cell[0] >= 'A' && cell[0] <= 'Z' && cell[1] >= 'A' && cell[1] <= 'Z';
    case Form::kTres:
      return cell.find('=') < cell.find_first_of(", ") &&
             cell.find('=', cell.rfind(',') + 1) != std::string_view::npos;
    case Form::kName:
      return cell.find_first_of(" =") == std::string_view::npos;
    default:
      return true;
  }
}

class RowSplitter {
 public:
  RowSplitter(std::string_view delimiter, const Columns& columns) : delimiter_(delimiter), columns_(columns) {
    for (const std::string& header : columns.headers()) forms_.push_back(form_of(header));
    cells_.resize(forms_.size());
  }

  const Words& cells() const { return cells_; }
  bool is_short() const { return parts_.size() < forms_.size(); }
  bool is_exact() const { return parts_.size() == forms_.size(); }
  bool ends_in_free_text() const { return forms_.back() == Form::kFreeText; }
  bool has_free_text() const { return std::ranges::count(forms_, Form::kFreeText) > 0; }

  // Whether `text` is one whole row.
  bool split(std::string_view text) {
    parts_.clear();
    for (size_t at = 0; at <= text.size(); at += parts_.back().size() + delimiter_.size()) {
      parts_.push_back(text.substr(at, text.find(delimiter_, at) - at));
    }
    if (is_short() || parts_.size() > forms_.size() + kMostExtraCells) return false;
    return align(true);
  }

  // The cells as they stand, for a row with as many as the header.
  const Words& parts() const { return parts_; }

  // Whether the last row could also be split so that a column that is read differs.
  bool is_ambiguous() {
    if (is_exact()) return false;
    const Words chosen = cells_;
    align(false);
    bool differs = false;
    for (size_t column = 0; column < cells_.size(); ++column)
      differs |= columns_.is_used(column) && cells_[column] != chosen[column];
    cells_ = chosen;
    return differs;
  }

 private:
  bool align(bool early_columns_first) {
    failed_.assign(forms_.size() * (parts_.size() - forms_.size() + 1), false);
    return align_from(0, 0, early_columns_first);
  }

  // `taken` extra parts have gone to the columns before `column`.
  bool align_from(size_t column, size_t taken, bool greedy) {
    const size_t extra = parts_.size() - forms_.size();
    if (column == forms_.size()) return taken == extra;
    if (failed_[column * (extra + 1) + taken]) return false;
    const Form form = forms_[column];
    const bool may_grow =
        form == Form::kFreeText || (delimiter_ == "," && (form == Form::kTres || form == Form::kList));
    const size_t most = may_grow ? extra - taken : 0;
    for (size_t i = 0; i <= most; ++i) {
      const size_t more = greedy ? most - i : i;
      const std::string_view last = parts_[column + taken + more];
      cells_[column] = {parts_[column + taken].begin(), last.end()};
      if (has_form(cells_[column], form) && align_from(column + 1, taken + more, greedy)) return true;
    }
    failed_[column * (extra + 1) + taken] = true;
    return false;
  }

  std::string_view delimiter_;
  const Columns& columns_;
  std::vector<Form> forms_;
  Words parts_;
  Words cells_;
  std::vector<bool> failed_;
};

}  // namespace

void read_sacct_rows(Lines& lines, std::string_view delimiter, const Columns& columns,
                     WorkloadBuilder& builder) {
  RowSplitter row(delimiter, columns);
  std::string joined;
  // The number of lines that make the next row, or 0. A line that is a row by itself is never joined.
  const auto join_lines = [&]() -> size_t {
    joined = *lines.peek();
    for (size_t used = 1; row.has_free_text() && used < kMostLinesOfRow && lines.peek(used); ++used) {
      const std::string_view next = *lines.peek(used);
      if (row.split(next) || joined.size() > kLongestRecordBytes / 256) break;
      joined.append("\n").append(next);
      if (next.find(delimiter) != std::string_view::npos && row.split(joined)) return used + 1;
    }
    return 0;
  };
  bool after_row = false;
  for (size_t used = 1; const auto line = lines.peek(); lines.pop(std::max<size_t>(used, 1))) {
    used = 1;
    if (line->find_first_not_of(std::string(delimiter) + " \t") == std::string_view::npos) continue;
    if (!row.split(*line)) {
      if (std::ranges::equal(row.parts(), columns.headers())) continue;
      used = join_lines();
    }
    if (used > 0) {
      if (row.is_ambiguous())
        builder.tally(
            "rows in which more than one column could hold the extra delimiter, which went to the first",
            lines.number());
      columns.add_row(row.cells(), lines.number(), builder);
      after_row = true;
      continue;
    }
    row.split(*line);
    const bool starts_like_a_row =
        row.parts().size() > 2 && has_form(row.parts()[0], form_of(columns.headers()[0]));
    if (row.is_exact()) {
      // Either the odd value is in a column that is not read, or this names it.
      columns.add_row(row.parts(), lines.number(), builder);
    } else if (!after_row || !row.ends_in_free_text() || starts_like_a_row) {
      builder.skip(kUnreadable, lines.number(),
                   fmt::format("{} cells under {} names", row.parts().size(), columns.headers().size()));
    }
  }
}

}  // namespace keel::sim
