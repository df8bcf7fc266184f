#include "engine/model/pipeline.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <map>

namespace keel {
namespace {

using Kind = Action::Kind;

// The messages between stages, from when they are made or asked for until they are used.
class StageBuffers {
 public:
  StageBuffers(const Model& model, std::span<const MicroBatchInput> inputs)
      : model_(model),
        inputs_(inputs),
        side_width_(side_stream_start(model.spec(), tensor_rank(model.groups().mesh),
                                      std::ssize(model.spec().blocks))) {}

  // A message has the residual stream and then any side stream, or their gradients.
  void send(const Message& message, const Tensor& stream, const Tensor& side) {
    outgoing_[message] = side.defined() ? at::cat({stream.flatten(), side.flatten()}) : stream.flatten();
  }

  // A stage with no backward pass gets one number in place of a gradient, so that it does not run ahead.
  bool only_paces(const Message& message) const {
    return message.is_gradient && !model_.runs_backward(message.stage);
  }

  void exchange(const Action& action) {
    const Group& group = model_.groups().pipeline;
    const TensorParallel split(model_.groups());
    std::vector<Tensor> tensors;
    std::vector<GroupCall::Route> routes;
    for (const Message& message : action.sends) {
      tensors.push_back(only_paces(message) ? at::zeros({1}, model_.device().compute())
                                            : outgoing_.extract(message).mapped());
      routes.push_back({message.stage % group.size(), true});
    }
    for (const Message& message : action.receives) {
      const int64_t rows = inputs_[message.micro_batch].rows(model_.groups());
      const int64_t size = rows / split.cuts() * model_.spec().hidden_size + rows * side_width_;
      tensors.push_back(at::empty({only_paces(message) ? 1 : size}, model_.device().compute()));
      routes.push_back({message.sending_stage() % group.size(), false});
      incoming_[message] = {tensors.back(), exchanges_.size() + 1};
    }
    exchanges_.push_back(group.exchange(std::move(tensors), std::move(routes)));
  }

  // Undefined for a message that no stage sends: the input of the first, and the gradient of the last.
  Tensor receive(const Message& message) {
    const auto found = incoming_.extract(message);
    if (found.empty()) return {};
    finish(found.mapped().exchanges);
    return found.mapped().tensor;
  }

  // Fills `side` from what was received, and returns the rest.
  Tensor unpack(Tensor received, const Tensor& side) const {
    if (!received.defined()) return received;
    if (side.defined()) {
      side.view(-1).copy_(received.slice(0, -side.numel()));
      received = received.slice(0, 0, -side.numel()).clone();
    }
    return received.view({-1, model_.spec().hidden_size});
  }

  void finish_all() { finish(exchanges_.size()); }

 private:
  struct Incoming {
    Tensor tensor;
    size_t exchanges;  // how many must have finished for it to be there
  };

  void finish(size_t count) {
    while (finished_ < count) exchanges_[finished_++].wait();
  }

  const Model& model_;
  std::span<const MicroBatchInput> inputs_;
  int64_t side_width_;
  std::map<Message, Tensor> outgoing_;
  std::map<Message, Incoming> incoming_;
  std::vector<Handle> exchanges_;
  size_t finished_ = 0;
};

// A micro-batch between its forward and its backward pass through a stage.
struct InFlight {
  MicroBatch batch;
  std::vector<Saved> saved;
};

std::string label(const Action& action) {
  constexpr std::array<const char*, 4> kNames = {"forward", "backward", "backward input", "backward weight"};
  return fmt::format("{} {}, stage {}", kNames.at(static_cast<size_t>(action.kind)), action.micro_batch,
                     action.stage);
}

}  // namespace

Tensor run_pipeline(Model& model, std::span<const Action> actions, std::span<const MicroBatchInput> inputs,
                    bool training) {
  Tensor loss = at::zeros({1}, model.device().fp32().dtype(at::kDouble));
  StageBuffers buffers(model, inputs);
  std::map<std::pair<int64_t, int64_t>, InFlight> flights;
  for (const Action& action : actions) {
    if (action.kind == Kind::kExchange) {
      buffers.exchange(action);
      continue;
    }
    const auto [micro_batch, stage] = std::pair(action.micro_batch, action.stage);
    const Model::Halves halves{action.kind != Kind::kBackwardWeight, action.kind != Kind::kBackwardInput,
                               micro_batch + 1 == std::ssize(inputs)};
    Tensor input =
        halves.input ? buffers.receive({micro_batch, stage, action.kind != Kind::kForward}) : Tensor();
    const StepTimer::Span span(model.groups().timer, label(action));
    if (action.kind == Kind::kForward) {
      InFlight flight{model.pack(inputs[micro_batch])};
      const Tensor side = flight.batch.side_stream;
      input = buffers.unpack(std::move(input), side);
      const Tensor output =
          model.forward(stage, std::move(input), flight.batch, training ? &flight.saved : nullptr);
      if (training && model.runs_backward(stage))
        flights.emplace(std::pair(micro_batch, stage), std::move(flight));
      if (stage + 1 == model.groups().mesh.stages()) {
        loss += output;
      } else {
        buffers.send({micro_batch, stage + 1, false}, output, side);
      }
    } else if (model.runs_backward(stage)) {
      InFlight& flight = flights.at({micro_batch, stage});
      input = buffers.unpack(std::move(input), flight.batch.side_gradient);
      const Tensor output = model.backward(stage, std::move(input), flight.batch, flight.saved, halves);
      if (output.defined() && stage > 0 && model.runs_backward(stage - 1))
        buffers.send({micro_batch, stage - 1, true}, output, flight.batch.side_gradient);
      if (halves.weights) flights.erase({micro_batch, stage});
    }
  }
  buffers.finish_all();
  return loss;
}

void run_inference(Model& model, std::span<const MicroBatchInput> inputs) {
  const Groups& groups = model.groups();
  run_pipeline(model, make_schedule(groups.mesh, std::ssize(inputs), false)[groups.pipeline.index()], inputs,
               false);
}

}  // namespace keel
