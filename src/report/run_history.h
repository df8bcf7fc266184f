// All that a report shows of a run, read from its folder without changing it. The run may be under way.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "report/step_table.h"
#include "run/run_folder.h"

namespace keel {

using Rows = std::vector<std::vector<std::string>>;  // the first is the header
using Facts = std::vector<std::pair<std::string, std::string>>;

struct RunEvent {
  double time = 0;
  std::string
      kind;  // as in events.jsonl; or "killed", at the last sign of life of a supervisor that left none
  int64_t step = 0;
  std::string cause, host, message;
};

struct SourceScore {
  double loss = 0;  // NaN where there is none, as are the others
  double perplexity = 0;
  double bits_per_byte = 0;
  double tokens = 0;  // that were scored
};

struct Validation {
  double loss = 0;
  std::map<std::string, SourceScore> sources;
};

struct RunHistory {
  std::string name;
  std::string state, reason;
  int64_t step = 0;
  int64_t planned_steps = 0;
  int64_t restarts = 0;
  double step_tokens = 0;  // of a full batch
  double wall_seconds = 0;
  double effective_time = 0;
  std::optional<double> expected_end_at;
  std::vector<std::pair<std::string, double>> time_seconds;  // by what they went into
  std::map<std::string, double> energy_joules;
  StepTable steps;
  std::map<int64_t, Validation> validations;  // of the steps that were kept
  std::vector<RunEvent> events;
  Rows mixture;
  std::map<std::string, double> shares;  // of the sequences, by source
  Facts settings;
  Facts versions;
};

// Each is named by as much of its path as tells it from the others. Refuses a folder that holds no run, a
// damaged one, and one that is given twice.
std::vector<RunHistory> read_histories(const std::vector<std::string>& folders);

// "2026-03-01 14:05:09 UTC".
std::string format_time(double unix_time);
// "1.25 kWh, estimated"; "-" if there is none.
std::string format_energy(const std::map<std::string, double>& joules);

}  // namespace keel
