#include "engine/worker/worker.h"

#include <fcntl.h>
#include <unistd.h>

#include "core/base/error.h"
#include "core/base/json.h"
#include "core/run/model_source.h"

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
      {"save", &Worker::save},
      {"start_scoring", &Worker::start_scoring},
      {"score_next", &Worker::score_next},
      {"start_generating", &Worker::start_generating},
      {"generate_next", &Worker::generate_next}};
  if (request.at("request") == "log_to") return log_to(request);
  const auto handler = handlers.find(request.at("request"));
  if (handler == handlers.end())
    fail("keel and keel-worker come from different builds; build or install them together");
  return (this->*handler->second)(request);
}

Json Worker::open_device(const Json& request) {
  const Device& device = device_.emplace(device_request_from_json(request.at("device")));
  return {{"description", device.describe()}, {"is_cpu", device.is_cpu()}};
}

Json Worker::load_model(const Json& request) {
  const ModelSource source = model_source_from_json(request.at("model"));
  const ModelSpec spec = load_model_spec(source.folder);
  model_.emplace(spec, started(device_), groups_.emplace(), *open_weights(source, spec));
  return Json::object();
}

Json Worker::start_training(const Json& request) {
  const Recipe recipe = parse_recipe(request.at("recipe"), request.at("file").get<std::string>(), request.at("overrides"));
  const ModelSource source = model_source_from_json(request.at("model"));
  const ModelSpec spec = load_model_spec(source.folder);
  const Mesh mesh(recipe.parallel, request.at("rank").get<int64_t>());
  const Groups& groups = groups_.emplace(mesh, RankShare(spec, mesh).key_value_copies, request.at("strict").get<bool>());
  Model& model = model_.emplace(spec, started(device_), groups, *open_weights(source, spec), recipe.train.recompute);
  const Trainer& trainer = trainer_.emplace(model, recipe, prepared_data_from_json(request.at("data")), request.at("micro_batch").get<int64_t>());
  if (request.at("resumes")) trainer.restore(Checkpoint(source.checkpoint.value()));
  return Json::object();
}

Json Worker::take_step(const Json& request) { return to_json(started(trainer_).take_step(request.at("step"), request.at("traced"))); }

Json Worker::save(const Json& request) {
  return {{"files", started(trainer_).save(request.at("folder").get<std::string>())}};
}

Json Worker::start_scoring(const Json& request) {
  scorer_.emplace(started(model_), document_set_from_json(request.at("set")),
                  request.at("seq_len").get<int64_t>(), request.at("batch_tokens").get<int64_t>());
  return Json::object();
}

Json Worker::score_next(const Json& /*request*/) {
  const Score score = started(scorer_).next();
  return {{"loss_sum", score.loss_sum}, {"labels", score.labels}};
}

Json Worker::start_generating(const Json& request) {
  generator_.emplace(started(model_), request.at("prompt").get<std::vector<TokenId>>(),
                     Sampling{request.at("temperature"), request.at("top_k"), request.at("top_p")},
                     request.at("seed").get<uint64_t>(), request.at("vocabulary").get<int64_t>());
  return Json::object();
}

Json Worker::generate_next(const Json& /*request*/) { return {{"id", started(generator_).next()}}; }

}  // namespace keel
