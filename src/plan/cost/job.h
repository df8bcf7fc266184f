// What is to be trained, and one way of spreading it over devices.
#pragma once

#include <cstdint>
#include <string>

#include "layout/parallel.h"
#include "model/model_spec.h"
#include "model/recompute.h"

namespace keel {

// From the parameter table. A tied head counts the embedding again, but `all` does not.
struct ParameterCounts {
  double embedding = 0;
  double block = 0;
  double head = 0;
  double all = 0;
};

// A model's sizes, without what costs neither time nor memory.
struct Shape {
  int64_t blocks = 0;
  int64_t hidden = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t mlp = 0;
  int64_t vocabulary = 0;
  bool gated = false;
  bool tied = false;
  bool rope = false;
  ParameterCounts parameters;
  ParameterCounts trained;  // all of them, unless there is an adapter
  // Of the mean block's LoRA matrices: their rank, and the sum of their other sides, which tensor ranks hold
  // whole or share.
  double lora_rank = 0;
  double lora_whole_sides = 0;
  double lora_split_sides = 0;

  bool is_frozen() const { return trained.block < parameters.block; }
  bool trains_head() const { return 2 * trained.head > parameters.head; }
};

enum class Numbers : uint8_t { kFp32, kFp16, kBf16, kFp8 };

struct Job {
  Shape shape;
  int64_t seq_len = 0;
  int64_t global_batch = 0;
  Numbers numbers = Numbers::kBf16;
  bool flash = true;  // attention never holds its scores
  bool dropout = false;
  double keys_seen = 0;        // by a query, on average: half the sequence, or less under a window
  double flops_per_token = 0;  // with attention counted in full

  double tokens() const { return static_cast<double>(seq_len) * static_cast<double>(global_batch); }
  // Of an activation or a weight. Under fp8 only the products' inputs are narrower.
  double number_bytes() const { return numbers == Numbers::kFp32 ? 4 : 2; }
};

inline constexpr int64_t kMostPlannedBlocks = 512;
inline constexpr int64_t kMostPlannedSize = 1 << 24;  // of a sequence or a batch

// Refuses more blocks than that, or a step so large that its counts of bytes would overflow.
void check_plannable(const ModelSpec& spec, int64_t seq_len, int64_t global_batch);
Job make_job(const ModelSpec& spec, int64_t seq_len, int64_t global_batch, Numbers numbers);

enum class Schedule : uint8_t { kOneByOne, kInterleaved, kZeroBubble };

struct Layout {
  int64_t tensor = 1;
  int64_t pipeline = 1;
  int64_t data = 1;
  int64_t context = 1;
  int64_t chunks = 1;
  int64_t zero = 0;
  int64_t micro_batch = 1;
  Schedule schedule = Schedule::kOneByOne;
  Recompute recompute = Recompute::kNone;
  bool sequence = false;

  int64_t devices() const { return tensor * pipeline * data * context; }
  // The ranks that hold the same weights.
  int64_t replicas() const { return data * context; }
  int64_t micro_batches(const Job& job) const;
  // Of a micro-batch, on one rank.
  double tokens(const Job& job) const;
  ParallelRecipe parallel() const;
  // "tensor 8 (and sequence), pipeline 16 (1f1b), data 4 (ZeRO 1), micro-batch 2, recompute full".
  std::string describe() const;
};

// As a recipe writes them.
const char* schedule_name(Schedule schedule);
const char* recompute_name(Recompute recompute);
// The name must be one of those.
Schedule schedule_named(std::string_view name);
Recompute recompute_named(std::string_view name);
Numbers numbers_named(std::string_view name);

}  // namespace keel
