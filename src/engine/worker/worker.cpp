#include "engine/worker/worker.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/error.h"
#include "base/json.h"
#include "data/batches.h"
#include "engine/check/device_checks.h"
#include "engine/check/kernel_checks.h"
#include "engine/check/timings.h"
#include "engine/comm/staged_backend.h"
#include "engine/cuda/cuda.h"
#include "model/weights/rounding.h"
#include "recipe/recipe.h"
#include "run/model_source.h"
#include "run/vitals.h"

namespace keel {
namespace {

template <class Part>
Part& started(std::optional<Part>& part) {
  if (!part) fail("the supervisor's requests came out of order");
  return *part;
}

Json log_to(const Json& request) {
  const std::string file = request.at("file");
  const Descriptor log(open(file.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0666));
  if (!log || dup2(log.get(), STDOUT_FILENO) < 0 || dup2(log.get(), STDERR_FILENO) < 0)
    fail_system("cannot write {}", file);
  return Json::object();
}

}  // namespace

Json Worker::answer(const Json& request) {
  static const std::map<std::string, Json (Worker::*)(const Json&)> handlers = {
      {"open_device", &Worker::open_device},
      {"load_model", &Worker::load_model},
      {"start_training", &Worker::start_training},
      {"take_step", &Worker::take_step},
      {"join", &Worker::join},
      {"check", &Worker::check},
      {"time", &Worker::time},
      {"start_saving", &Worker::start_saving},
      {"poll_saving", &Worker::poll_saving},
      {"verify_checkpoint", &Worker::verify_checkpoint},
      {"checksum_replica", &Worker::checksum_replica},
      {"spoil", &Worker::spoil},
      {"start_scoring", &Worker::start_scoring},
      {"score_next", &Worker::score_next},
      {"start_generating", &Worker::start_generating},
      {"generate_next", &Worker::generate_next}};
  if (request.at("request") == "log_to") return log_to(request);
  if (request.at("request") == "new_nccl_id")
    return {{"id", request.at("is_wanted") ? Json(new_nccl_id()) : Json()}};
  const auto handler = handlers.find(request.at("request"));
  if (handler == handlers.end())
    fail("keel and keel-worker come from different builds; build or install them together");
  return (this->*handler->second)(request);
}

Json Worker::open_device(const Json& request) {
  rank_ = request.at("rank");
  ranks_ = request.at("ranks");
  device_request_ = device_request_from_json(request.at("device"));
  try {
    return to_json(device_.emplace(device_request_).facts());
  } catch (const InputError& error) {
    // Whether the recipe or this host is at fault depends on the other ranks' answers.
    return {{"refusal", error.what()}};
  }
}

Json Worker::join(const Json& request) {
  const Device& device = started(device_);
  const Json& degrees = request.at("parallel");
  const Mesh mesh({degrees.at(0), degrees.at(1), degrees.at(2), degrees.at(3), degrees.at(4), degrees.at(5),
                   degrees.at(6)},
                  rank_);
  Staging staging =
      device.is_cpu() && device_request_.collectives != "staged" ? Staging::kNone : Staging::kCopies;
  if (request.at("strict")) staging = Staging::kStrict;
  std::unique_ptr<Connector> connector;
  if (const Waiting waiting; ranks_ > 1) {
    connector = device.facts().uses_nccl ? nccl_connector(request.at("nccl_id"), rank_, ranks_)
                                         : mpi_connector(rank_, ranks_, staging);
  }
  groups_.emplace(mesh, request.at("key_value_copies").get<int64_t>(), std::move(connector), device.place());
  return Json::object();
}

Json Worker::check(const Json& request) {
  const Device& device = started(device_);
  const std::string what = request.at("what");
  std::vector<Check> checks;
  if (what == "collectives") {
    checks = {check_collectives(started(groups_), device)};
  } else {
    // On the CPU the portable kernels would be compared with themselves.
    const bool is_reference = device.is_cpu() && device_request_.kernels == "portable";
    if (what != "known answer" && !is_reference)
      checks = check_kernels(device.kernels(), device.compute(), what == "thorough");
    checks.push_back(check_known_answer(device, request.at("seed")));
    if (what == "thorough") checks.push_back(check_training(device, device_request_.threads));
  }
  return {{"checks", to_json(checks)}};
}

Json Worker::time(const Json& request) {
  const Device& device = started(device_);
  const std::vector<int64_t> sizes = request.at("sizes");
  const Json& what = request.at("what");
  if (what == "linear") return {{"seconds", time_linear(device, sizes.at(0), sizes.at(1), sizes.at(2))}};
  if (what == "copy") return {{"seconds", time_copy(device, sizes.at(0))}};
  const std::map<std::string, Call::Kind> kinds = {{"all-reduce", Call::Kind::kAllReduce},
                                                   {"reduce-scatter", Call::Kind::kReduceScatter},
                                                   {"all-gather", Call::Kind::kAllGather},
                                                   {"exchange", Call::Kind::kExchange}};
  const int64_t partner = request.value("partner", int64_t{0});
  return {{"seconds", partner < 0 ? 0
                                  : time_collective(device, started(groups_).data, kinds.at(what),
                                                    sizes.at(0), partner)}};
}

Json Worker::load_model(const Json& request) {
  const ModelSource source = model_source_from_json(request.at("model"));
  const ModelSpec spec = load_model_spec(source.folder);
  saver_ = nullptr;
  trainer_.reset();
  scorer_.reset();
  model_.emplace(spec, started(device_), groups_ ? *groups_ : groups_.emplace(),
                 *rounded_weights(open_weights(source, spec), request.value("dtype", DType::kFloat32)));
  return Json::object();
}

Json Worker::start_training(const Json& request) {
  const Recipe recipe =
      parse_recipe(request.at("recipe"), request.at("file").get<std::string>(), request.at("overrides"));
  const ModelSource source = model_source_from_json(request.at("model"));
  const ModelSpec spec = training_spec(source);
  Model& model = model_.emplace(spec, started(device_), started(groups_), *open_weights(source, spec),
                                request.at("recompute").get<Recompute>());
  const Batches batches(data_request(recipe), prepared_data_from_json(request.at("data")),
                        data_position_from_json(request.at("start")));
  const TrainerSettings settings{recipe.train.global_batch, recipe.data.seq_len, recipe.train.dropout,
                                 recipe.seed, recipe.optimizer};
  const Trainer& trainer = trainer_.emplace(
      model, settings, [batches](int64_t index) { return batches.sequence(index); }, batches.steps(),
      request.at("micro_batch").get<int64_t>());
  if (source.checkpoint && request.at("resumes")) trainer.restore(Checkpoint(*source.checkpoint));
  return Json::object();
}

Json Worker::take_step(const Json& request) {
  return to_json(started(trainer_).take_step(step_request_from_json(request)));
}

Json Worker::start_saving(const Json& request) {
  saver_ =
      &started(trainer_).start_saving(request.at("folder").get<std::string>(), request.at("in_background"));
  return Json::object();
}

Json Worker::poll_saving(const Json& request) {
  const std::optional<Saver::Outcome> outcome = saver_ == nullptr ? std::nullopt : saver_->outcome();
  if (!outcome || !request.at("collects")) return {{"is_done", outcome.has_value()}};
  return {{"files", outcome->files},
          {"stalled_seconds", outcome->stalled_seconds},
          {"processor_seconds", outcome->processor_seconds}};
}

Json Worker::verify_checkpoint(const Json& request) {
  try {
    const Checkpoint checkpoint(request.at("folder").get<std::string>());
    for (const char* state : kCheckpointStates) checkpoint.verify(state, rank_, ranks_);
    return {{"damage", ""}};
  } catch (const std::runtime_error& error) {
    return {{"damage", error.what()}};
  }
}

Json Worker::checksum_replica(const Json& /*request*/) {
  return {{"checksum", started(trainer_).replica_checksum()}};
}

Json Worker::spoil(const Json& request) {
  const std::string what = request.at("what");
  const uint64_t place = request.at("place");
  if (what == "weight") started(trainer_).flip_weight(place, request.at("bit"));
  if (what == "product" || what == "device") {
    started(device_).kernels().plant(
        {request.at("products_before"), place, request.at("bit"), what == "device"});
  }
  return Json::object();
}

Json Worker::start_scoring(const Json& request) {
  scorer_.emplace(started(model_), document_set_from_json(request.at("set")),
                  request.at("seq_len").get<int64_t>(), request.at("batch_tokens").get<int64_t>());
  return Json::object();
}

Json Worker::score_next(const Json& request) {
  if (!request.contains("by_window")) {
    const Score score = started(scorer_).next();
    return {{"loss_sum", score.loss_sum}, {"labels", score.labels}};
  }
  Json windows = Json::array();
  for (const WindowScore& window : started(scorer_).next_by_window())
    windows.push_back({window.document, window.labels, window.loss_sum});
  return {{"windows", windows}};
}

Json Worker::start_generating(const Json& request) {
  generator_.emplace(started(model_), request.at("prompt").get<std::vector<TokenId>>(),
                     Sampling{request.at("temperature"), request.at("top_k"), request.at("top_p")},
                     request.at("seed").get<uint64_t>(), request.at("vocabulary").get<int64_t>());
  return Json::object();
}

Json Worker::generate_next(const Json& /*request*/) { return {{"id", started(generator_).next()}}; }

}  // namespace keel
