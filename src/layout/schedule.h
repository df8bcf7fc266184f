// Pipeline schedules as data: a list of actions for each pipeline rank.
#pragma once

#include <compare>
#include <cstdint>
#include <vector>

#include "layout/mesh.h"

namespace keel {

// The input of a stage's forward pass, or with `is_gradient`, of its backward pass.
struct Message {
  int64_t micro_batch = 0;
  int64_t stage = 0;  // that takes it
  bool is_gradient = false;

  int64_t sending_stage() const { return is_gradient ? stage + 1 : stage - 1; }
  auto operator<=>(const Message&) const = default;
};

struct Action {
  enum class Kind : uint8_t {
    kForward,
    kBackward,  // both halves, layer by layer
    kBackwardInput,
    kBackwardWeight,
    kExchange,
  };

  Kind kind;
  int64_t micro_batch = 0;
  int64_t stage = 0;
  std::vector<Message> sends, receives;  // of an exchange
};

// An action that computes.
struct Pass {
  Action::Kind kind;
  int64_t micro_batch = 0;
  int64_t stage = 0;
};

// The order of each pipeline rank's passes: its schedule without the exchanges.
std::vector<std::vector<Pass>> order_passes(const Mesh& mesh, int64_t micro_batches, bool training = true);

// One list for each pipeline rank. They cannot deadlock even if every exchange blocks until all its peers
// have reached theirs. Each stage sees the micro-batches in order. Without `training` there are only forward
// passes.
std::vector<std::vector<Action>> make_schedule(const Mesh& mesh, int64_t micro_batches, bool training = true);

// How many micro-batches every data rank runs in a step. A rank that is short of sequences runs empty ones.
int64_t count_micro_batches(const Mesh& mesh, int64_t global_batch, int64_t micro_batch);

}  // namespace keel
