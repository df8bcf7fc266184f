// What the columns of a table mean, and the record that a row makes.
#pragma once

#include <array>
#include <span>

#include "base/bare_name.h"
#include "simulate/workload/builder.h"

namespace keel::sim {

inline std::string bare_header(std::string_view name) { return bare_name(name, /*keep_non_ascii=*/true); }

class Columns {
 public:
  // Refuses a mapping that is not FIELD=HEADER[:UNIT].
  Columns(std::vector<std::string> headers, std::string_view delimiter, const TraceOptions& options);

  const std::vector<std::string>& headers() const { return headers_; }
  bool is_sacct() const { return is_sacct_; }
  // How many fields were found, to tell a header from a title.
  size_t found() const;
  // What a job needs that no column gives, and the cure; empty if nothing.
  std::string lacking() const;
  // "submit = timestamp, ...".
  std::string describe() const;
  bool is_used(size_t column) const;
  void add_row(std::span<const std::string_view> cells, int64_t line, WorkloadBuilder& builder) const;

 private:
  enum Field : uint8_t {
    kId,
    kSubmit,
    kEligible,
    kStart,
    kEnd,
    kWait,
    kRun,
    kLimit,
    kGpus,
    kGpusPerNode,
    kSlots,
    kNodes,
    kTres,
    kRequestedTres,
    kGres,
    kState,
    kUser,
    kGroup,
    kQueue,
    kQos,
    kGpuType,
    kFields
  };
  struct Source {
    int column = -1;
    double unit_seconds = 1;
  };
  class Row;

  static bool is_time(Field field) { return field >= kSubmit && field <= kLimit; }
  Source source_at(Field field, size_t column) const;
  void recognise(Field field, std::string_view names);
  void map(const std::string& mapping);
  bool has(Field field) const { return sources_[field].column >= 0; }

  std::vector<std::string> headers_;
  std::vector<std::string> bare_;
  const TraceOptions& options_;
  bool has_semicolons_;
  std::string unmatched_;
  std::array<Source, kFields> sources_;
  bool is_sacct_ = false;
};

}  // namespace keel::sim
