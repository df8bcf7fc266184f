// What a training framework is known to do, from its documentation. How well it does so is in terms.h.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace keel {

// What "selective" recomputes in other frameworks.
enum class Selective : uint8_t {
  kScores,  // attention's scores, which flash attention never keeps anyway
  kHalf,    // about half of the products, or every other block
};

// Whose pipelines a framework has, and so which rules of framework_rules.h it keeps.
enum class Pipeliner : uint8_t {
  kNone,  // and no tensor parallelism either
  kMegatron,
  kEarlyMegatron,  // as of 2021
  kDeepSpeed,
  kNanotron,
  kTorch,  // torch.distributed.pipelining
};

struct Framework {
  std::string_view name;
  std::string_view parent = "default";  // whose terms its own are drawn towards
  Selective selective = Selective::kScores;
  bool cuts_by_cost = false;       // pipeline stages count the head; else they have equal numbers of blocks
  bool shards_everything = false;  // FSDP: ZeRO 3 unless a run says otherwise, and fp32 shards
  bool is_modern = true;  // flash attention, sequence parallelism and ZeRO 1 unless a run says otherwise
  bool logs_first_rank = false;  // its figure for memory is rank 0's, not the fullest rank's
  double gradient_bytes = 4;     // of a bf16 run's gradient on the wire
  Pipeliner pipeliner = Pipeliner::kMegatron;
  std::vector<int64_t> zero_stages = {0, 1, 2, 3};
  bool recomputes_selectively = true;
  bool accumulates = true;  // gradients over several micro-batches

  bool interleaves() const {
    return pipeliner != Pipeliner::kNone && pipeliner != Pipeliner::kDeepSpeed &&
           pipeliner != Pipeliner::kNanotron;
  }
  bool is_keel() const { return name == "keel"; }
};

// Keel, the frameworks of the published runs, and "default", which stands for any other.
const std::vector<Framework>& frameworks();
// Whatever the letter case, punctuation or version; else the nearest relative, or "default".
const Framework& find_framework(std::string_view name);

}  // namespace keel
