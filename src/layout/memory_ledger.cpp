#include "layout/memory_ledger.h"

#include <algorithm>
#include <deque>

#include "base/units.h"
#include "layout/layer_memory.h"
#include "layout/schedule.h"

namespace keel {
namespace {

constexpr int64_t kFloatBytes = 4;

// Follows model.cpp and pipeline.cpp in engine/model.
class Replay {
 public:
  Replay(const ModelSpec& spec, const Mesh& mesh, const RankShare& share, const Workload& workload)
      : share_(share),
        memory_(model_memory(spec, mesh, share, workload)),
        head_(head_layer(spec)),
        width_(precision_bytes(workload.precision)) {}

  int64_t peak_bytes(const std::vector<Action>& actions) {
    for (const Action& action : actions) {
      const Range layers = share_.stages[action.stage];
      if (action.kind == Action::Kind::kExchange) {
        tally_.add(std::ssize(action.receives) * memory_.message_bytes);
        exchanges_.push_back(&action);
      } else if (action.kind == Action::Kind::kForward) {
        await({action.micro_batch, action.stage, false});
        tally_.add(memory_.micro_batch_bytes);
        forward(layers);
      } else {
        const bool inputs = action.kind != Action::Kind::kBackwardWeight;
        const bool weights = action.kind != Action::Kind::kBackwardInput;
        if (inputs) await({action.micro_batch, action.stage, true});
        backward(layers, inputs, weights);
        if (weights) tally_.add(-memory_.micro_batch_bytes);
      }
    }
    return tally_.peak;
  }

 private:
  const LayerMemory& layer_memory(int64_t layer) const {
    if (layer == 0) return memory_.embedding;
    return layer == head_ ? memory_.head : memory_.block;
  }

  // How many numbers a layer needs whole that ZeRO shards from `stage` on.
  int64_t sharded_size(int64_t layer, int64_t stage) const {
    int64_t size = 0;
    for (const size_t index : share_.used_by[layer]) {
      const LocalParameter& parameter = share_.parameters[index];
      if (parameter.zero >= stage && parameter.held_size(stage) > 0)
        size += parameter.padded_rows * parameter.columns;
    }
    return size;
  }

  int64_t value_bytes(int64_t layer) const { return sharded_size(layer, kShardsValues) * width_; }

  // A layer's whole gradients stay until the next layer's are ready to be sent.
  void with_gradients(int64_t layer, const MemoryChange& pass) {
    const int64_t bytes = sharded_size(layer, kShardsGradients) * kFloatBytes;
    tally_.add(bytes);
    tally_.add(pass);
    tally_.add(-std::exchange(reducing_bytes_, bytes));
  }

  // What was sent is freed when a later message has arrived.
  void await(const Message& message) {
    const auto carries = [&](const Action* exchange) {
      return std::ranges::count(exchange->receives, message) > 0;
    };
    while (std::ranges::any_of(exchanges_, carries)) {
      tally_.add(-std::ssize(exchanges_.front()->sends) * memory_.message_bytes);
      exchanges_.pop_front();
    }
  }

  void forward(Range layers) {
    tally_.add(value_bytes(layers.first));
    for (int64_t layer = layers.first; layer < layers.end(); ++layer) {
      if (layers.contains(layer + 1)) tally_.add(value_bytes(layer + 1));
      if (layer == head_) {
        with_gradients(layer, memory_.head.forward);
      } else {
        tally_.add(layer_memory(layer).forward);
      }
      tally_.add(-value_bytes(layer));
    }
  }

  void backward(Range layers, bool inputs, bool weights) {
    const auto block_bytes = [&](int64_t layer) {
      return layers.contains(layer) && layer > 0 && layer < head_ ? value_bytes(layer) : 0;
    };
    if (inputs) tally_.add(block_bytes(layers.end() - 1));
    for (int64_t layer = layers.end() - 1; layer >= layers.first; --layer) {
      const LayerMemory& memory = layer_memory(layer);
      if (inputs) tally_.add(block_bytes(layer - 1));
      if (weights && layer != head_) {
        with_gradients(layer, inputs ? memory.backward : memory.backward_weight);
      } else if (inputs) {
        tally_.add(memory.backward_input);
      }
      if (inputs) tally_.add(-block_bytes(layer));
    }
  }

  const RankShare& share_;
  ModelMemory memory_;
  int64_t head_;
  int64_t width_;
  MemoryChange tally_;
  int64_t reducing_bytes_ = 0;
  std::deque<const Action*> exchanges_;
};

}  // namespace

int64_t head_chunk_tokens(const ModelSpec& spec, const Mesh& mesh, bool on_accelerator) {
  // Each chunk passes over the head's weights and gradients, so it must not be too short. An accelerator does
  // far more arithmetic in the time of that pass.
  constexpr int64_t kLogits = int64_t{1} << 25;
  constexpr int64_t kLongest = 4096;
  if (on_accelerator) return kLongest;
  return std::clamp<int64_t>(kLogits / ceil_div(spec.vocab_size, mesh.size(Axis::kTensor)) / 256 * 256, 512,
                             kLongest);
}

MemoryLedger training_memory(const ModelSpec& spec, const Mesh& mesh, const Workload& workload) {
  const RankShare share(spec, mesh);
  const int64_t width = precision_bytes(workload.precision);
  // Two moments, and master weights unless those are the values themselves.
  const int64_t optimizer_bytes = (width == kFloatBytes ? 2 : 3) * kFloatBytes;
  MemoryLedger ledger;
  for (const LocalParameter& parameter : share.parameters) {
    ledger.state_bytes += parameter.held_size(kShardsValues) * width +
                          parameter.held_size(kShardsGradients) * kFloatBytes +
                          parameter.held_size(kShardsOptimizer) * optimizer_bytes;
  }
  // More micro-batches than this only repeat the pipeline's steady state.
  const int64_t micro_batches = std::min(workload.micro_batches, 4 * mesh.size(Axis::kPipeline));
  ledger.working_bytes = Replay(spec, mesh, share, workload)
                             .peak_bytes(make_schedule(mesh, micro_batches)[mesh.index(Axis::kPipeline)]);
  return ledger;
}

}  // namespace keel
