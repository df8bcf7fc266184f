#include "plan/cost/framework.h"

#include <algorithm>
#include <array>

namespace keel {

const std::vector<Framework>& frameworks() {
  static const std::vector<Framework> all = {
      {.name = "default"},
      {.name = "keel", .cuts_by_cost = true},
      {.name = "megatron-lm",
       .is_modern = false,
       .gradient_bytes = 2,
       .pipeliner = Pipeliner::kEarlyMegatron,
       .zero_stages = {0, 1}},
      {.name = "megatron-deepspeed", .is_modern = false, .pipeliner = Pipeliner::kDeepSpeed},
      {.name = "megatron-core"},
      {.name = "nemo", .parent = "megatron-core", .gradient_bytes = 2},
      {.name = "megatron-bridge", .parent = "nemo", .gradient_bytes = 2},
      {.name = "meta-internal", .parent = "megatron-core"},
      {.name = "nanotron",
       .cuts_by_cost = true,
       .logs_first_rank = true,
       .pipeliner = Pipeliner::kNanotron,
       .zero_stages = {0, 1},
       .recomputes_selectively = false},
      {.name = "fsdp",
       .selective = Selective::kHalf,
       .shards_everything = true,
       .gradient_bytes = 2,
       .pipeliner = Pipeliner::kNone,
       .zero_stages = {0, 2, 3}},
      {.name = "composer-fsdp",
       .parent = "fsdp",
       .selective = Selective::kHalf,
       .shards_everything = true,
       .gradient_bytes = 2,
       .pipeliner = Pipeliner::kNone,
       .zero_stages = {0, 2, 3}},
      {.name = "fms-fsdp",
       .parent = "fsdp",
       .selective = Selective::kHalf,
       .shards_everything = true,
       .gradient_bytes = 2,
       .pipeliner = Pipeliner::kNone,
       .zero_stages = {0, 3},
       .accumulates = false},
      {.name = "torchtitan",
       .parent = "fsdp",
       .selective = Selective::kHalf,
       .shards_everything = true,
       .pipeliner = Pipeliner::kTorch,
       .zero_stages = {0, 2, 3}},
  };
  return all;
}

std::string plain_name(std::string_view name) {
  std::string plain;
  for (const char c : name) {
    if (c >= 'A' && c <= 'Z') plain += static_cast<char>(c - 'A' + 'a');
    if ((c >= 'a' && c <= 'z') || (c >= '0' && c <= '9')) plain += c;
  }
  return plain;
}

const Framework& find_framework(std::string_view name) {
  // A part of a name, and whose relative that makes it. The first that matches counts.
  constexpr auto kRelatives = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"bridge", "megatron-bridge"},
       {"nemo", "nemo"},
       {"mcore", "megatron-core"},
       {"megatroncore", "megatron-core"},
       {"megatrondeepspeed", "megatron-deepspeed"},
       {"neox", "megatron-deepspeed"},
       {"megatron", "megatron-lm"},
       {"titan", "torchtitan"},
       {"nanotron", "nanotron"},
       {"composer", "composer-fsdp"},
       {"foundry", "composer-fsdp"},
       {"fsdp", "fsdp"},
       {"deepspeed", "fsdp"}});
  const std::string plain = plain_name(name);
  for (const Framework& framework : frameworks()) {
    if (plain_name(framework.name) == plain) return framework;
  }
  for (const auto& [part, relative] : kRelatives) {
    if (plain.find(part) != std::string::npos) return find_framework(relative);
  }
  return frameworks().front();
}

}  // namespace keel
