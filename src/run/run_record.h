// run.json: what makes a run the run it is. A recipe may continue a run only if it gives the same.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/json.h"
#include "data/data_position.h"
#include "model/precision.h"
#include "model/stored_form.h"
#include "run/run_folder.h"

namespace keel {

struct Recipe;

// The model that a run started from.
struct ModelRecord {
  std::string from;  // as the recipe wrote them
  std::string revision;
  std::string commit;  // the hub's; empty for any other model
  std::string dtype;   // of its weights
  std::string config_hash;
  std::string weights_hash;        // of a few rows of each; "random" for random ones
  std::string weights_checksum;    // of all of them; empty if they have not been read whole
  std::optional<StoredForm> form;  // of its files, if it has experts
};

// The checkpoint that a run branched from.
struct ParentRecord {
  std::string run;
  int64_t step = 0;  // the branch's first is the next
};

struct RunRecord {
  ModelRecord model;
  Json settings;  // fixed_settings
  Json data;      // data_identity
  int64_t steps = 0;
  // As last used, so that a run that resumes under the same layout sums in the same order.
  std::string layout;
  int64_t micro_batch = 0;
  std::string device;
  std::optional<ParentRecord> parent;
  std::optional<DataPosition> start;  // version 1 has none
  int data_version = 1;               // of the readers that the run began under
};

// Of the config.json in `folder`. Saving it again with other spacing or order changes nothing.
std::string config_hash(const Path& folder);

// Empty if the folder holds no run.
std::optional<RunRecord> read_run_record(const RunFolder& run);
void write_run_record(const RunFolder& run, const RunRecord& record);

// The recipe's; for "auto", that which its run has begun in, if it has.
Precision kept_precision(const Recipe& recipe);

// A line for each way in which `now` would not continue `stored`; empty if it would.
std::string describe_differences(const RunRecord& stored, const RunRecord& now);

}  // namespace keel
