#include "judge/model_runner.h"

#include <utility>

#include "supervise/launch/model_checks.h"

namespace keel {

CheckedModel check_model(const std::string& name) {
  const ModelSource source = open_model(name, ModelFiles::kWeights);
  const ModelSpec spec = load_model_spec(source.folder);
  const Tokenizer tokenizer = Tokenizer::load(source.folder);
  check_vocabulary(source, spec, tokenizer);
  check_custom_code(source, spec);
  open_weights(source, spec);
  return {name, source, spec, tokenizer};
}

ModelRunner::ModelRunner(const DeviceRequest& device) : device_(device) { start_worker(); }

void ModelRunner::start_worker() { worker_.emplace(1, std::vector<Host>(), device_.threads); }

WorkerClient& ModelRunner::load(const CheckedModel& model) {
  // Only a process that ends gives all of a device's memory back.
  if (std::exchange(is_used_, true)) start_worker();
  check_inference_memory(model.spec, device_.precision, worker_->open_devices(device_).front());
  worker_->require_checks(CheckSuite::kQuick);
  verify_weights(model.source, model.spec);
  worker_->ask(LoadModel{model.source});
  return *worker_;
}

}  // namespace keel
