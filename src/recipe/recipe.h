// A recipe file, checked and with its defaults filled in.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "base/path.h"
#include "recipe/data_recipe.h"

namespace keel {

enum class Precision : uint8_t { kFp32, kBf16, kAuto };
enum class Recompute : uint8_t { kNone, kSelective, kFull };
enum class RateSchedule : uint8_t { kConstant, kLinear, kCosine, kWsd };

// What "auto" means on a device. `has_bf16` is for an accelerator that multiplies in it.
constexpr Precision resolved(Precision precision, bool has_bf16) {
  if (precision != Precision::kAuto) return precision;
  return has_bf16 ? Precision::kBf16 : Precision::kFp32;
}
// As a recipe spells it.
std::string precision_name(Precision precision);

// [model.rope_scaling], by the names of config.json.
struct RopeRecipe {
  std::string type;  // "linear", "yarn", "llama3"; or "default", which only changes theta
  std::optional<double> factor, theta, low_freq_factor, high_freq_factor;
  std::optional<int64_t> context, original_context;
};

struct ModelRecipe {
  std::string from;           // as written: a folder relative to the recipe, a hub name or RUN@STEP
  std::string revision;       // a hub branch, tag or commit; empty for the default branch
  bool random_init = false;   // init = "random"; the default is "pretrained"
  bool weights_only = false;  // init = "weights": RUN@STEP gives its weights, and is not branched from
  std::vector<std::string> add_tokens;
  std::string config;  // with random weights, a config.json of another shape, relative to the recipe
  std::optional<RopeRecipe> rope_scaling;
};

// What is unset comes from the adapter that the run starts from, or is a default.
struct LoraRecipe {
  std::optional<int64_t> rank;
  std::optional<double> alpha;
  std::optional<bool> rank_stabilized;
  std::vector<std::string> targets;          // endings of Hugging Face's names of modules, or "all-linear"
  std::vector<std::string> modules_to_save;  // the same, of modules that train in full
  std::optional<double> dropout;
};

struct TrainRecipe {
  // Exactly one of these three is set.
  std::optional<int64_t> steps;
  std::optional<double> epochs;
  std::optional<int64_t> tokens;

  int64_t global_batch = 0;
  std::optional<int64_t> micro_batch;  // need not divide global_batch; unset, it is chosen to fit memory
  Precision precision = Precision::kAuto;
  Recompute recompute = Recompute::kNone;
  std::string device = "auto";       // "cpu", "cuda", "xpu"
  std::string kernels = "auto";      // "fused", "portable"
  std::string collectives = "auto";  // "staged"
  double dropout = 0;
  std::optional<bool> deterministic;  // unset: true on the CPU
  std::optional<int64_t> threads;
};

struct OptimizerRecipe {
  double lr = 1e-4;
  RateSchedule schedule = RateSchedule::kCosine;
  int64_t warmup_steps = 0;
  std::optional<int64_t> decay_steps;  // "wsd" only; unset, the last tenth of the run
  double min_lr = 0;
  double beta1 = 0.9;  // betas = [beta1, beta2]
  double beta2 = 0.95;
  double eps = 1e-8;
  double weight_decay = 0.1;
  double clip = 1;  // 0 turns clipping off
};

struct ParallelRecipe {
  int64_t tensor = 1;
  int64_t pipeline = 1;
  int64_t data = 1;
  int64_t zero = 1;
  bool sequence = false;
  std::string schedule = "1f1b";
  int64_t chunks = 1;
  // With `auto`, the planner fills in what the recipe leaves open, for these devices of this cluster.
  bool automatic = false;
  std::optional<int64_t> devices;
  std::string cluster = "local";
};

struct EvalRecipe {
  int64_t every = 0;  // steps; 0 scores only before the first step and after the last
};

struct CheckpointRecipe {
  // `every` is a count of steps, a time such as "10m", or "auto", which sets neither and is the default.
  std::optional<int64_t> every_steps;
  std::optional<double> every_seconds;
  int64_t keep = 3;
  int64_t snapshot_every = 0;  // steps between sets of weights that are kept for good; 0 for none
};

struct RecoveryRecipe {
  int64_t retries = 5;  // restarts in a row with no new checkpoint between them
  bool shrink = false;  // may lower parallel.data when hosts run out
  bool skip_spikes = true;
  std::string hook;                       // a shell command, run in the recipe's folder
  std::string exclude;                    // a file of hosts, relative to the recipe
  std::optional<double> hang_seconds;     // unset, it is learned from the steps
  std::optional<double> failure_seconds;  // expected between failures
};

struct JobRecipe {
  std::string name, account, queue;
  std::optional<double> seconds;
  std::optional<int64_t> nodes;  // without the spares
  int64_t gpus_per_node = 0;
  std::optional<int64_t> cpus_per_gpu;  // for each rank
  std::optional<int64_t> memory_bytes;  // for each node
  int64_t spares = 0;
  std::string continuation = "requeue";  // "chain", "none"
  std::vector<std::string> options;      // the scheduler's own, a directive each
  std::vector<std::string> setup;        // shell lines
};

struct MonitorRecipe {
  std::string status_folder;  // where the run tells the site's exporter of itself; relative to the recipe
  bool tensorboard = true;
};

struct ExportRecipe {
  std::optional<std::string> dtype;  // "float32", "float16" or "bfloat16"; unset, the source model's
};

struct Recipe {
  Path file;  // absolute
  Path out;   // absolute
  uint64_t seed = 0;
  ModelRecipe model;
  std::optional<LoraRecipe> lora;
  DataRecipe data;
  TrainRecipe train;
  OptimizerRecipe optimizer;
  ParallelRecipe parallel;
  EvalRecipe eval;
  CheckpointRecipe checkpoint;
  RecoveryRecipe recovery;
  JobRecipe job;
  MonitorRecipe monitor;
  ExportRecipe exported;  // [export]

  // Where a dotted key was set, for messages: "swiss.toml:31" or "--set"; the file's name if it was not set.
  std::string place(const std::string& key) const;

  // What it was parsed from, from which a worker parses the same recipe.
  std::string text;
  std::vector<std::string> overrides;
  std::map<std::string, std::string> places;
};

// Each override is KEY=VALUE.
Recipe load_recipe(const Path& file, const std::vector<std::string>& overrides = {});
// The same for text that was read from `file`. Touches no file.
Recipe parse_recipe(const std::string& text, const Path& file,
                    const std::vector<std::string>& overrides = {});

// Every key that a recipe may have, dotted and sorted.
std::vector<std::string> recipe_keys();

// The settings that a resumed run must keep, as a flat object from dotted key to value with defaults filled
// in. It leaves out the model and the data's files, which are compared by content.
Json fixed_settings(const Recipe& recipe);

// The learning rate of `step`, which counts from 1, in a run of `total_steps`. It is
// lr * step / warmup_steps up to warmup_steps, and min_lr at the last step of any schedule that decays.
double learning_rate(const OptimizerRecipe& optimizer, int64_t step, int64_t total_steps);

}  // namespace keel
