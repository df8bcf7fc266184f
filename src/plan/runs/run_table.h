// A CSV file of training runs, one a row. docs/plan.md lists its columns.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "hardware/cluster.h"
#include "plan/cost/job.h"

namespace keel {

// All that a prediction may depend on. An empty cell is an empty string or optional.
struct RunSetup {
  std::string arch, accelerator, framework;
  std::shared_ptr<const Cluster> cluster;  // if there is one, it replaces the cells on hardware
  std::string config;
  std::shared_ptr<const ModelSpec>
      spec;  // from `config`; if there is one, it replaces the cells on the model
  int64_t layers = 0, hidden = 0, seq_len = 0;
  std::optional<int64_t> heads, kv_heads, ffn, vocab, gpus, gpus_per_node;
  std::optional<int64_t> tp, pp, dp, cp, ep, virtual_stages, zero_stage, micro_batch, global_batch;
  std::optional<double> inter_node_gbps_per_node;
  std::optional<Recompute> recompute;
  std::optional<NumberFormat> precision;
  std::optional<Schedule> schedule;
  std::optional<bool> sequence_parallel, flash_attention, tied;
};

struct PublishedRun {
  RunSetup setup;
  // Only for reports.
  std::string id, source, sweep, place;
  std::vector<std::string> warnings;
  // Only for scores and the fit.
  std::optional<double> step_seconds, peak_memory_gib;
  std::optional<bool> oom;
};

// Takes any line end and delimiter, with the columns in any order.
std::vector<PublishedRun> parse_run_table(std::string_view text, const std::string& file_name);
// Also loads the cluster of each row whose accelerator is a TOML file, and any config, relative to the table.
std::vector<PublishedRun> read_run_table(const Path& file, const std::string& encoding = "auto");

}  // namespace keel
