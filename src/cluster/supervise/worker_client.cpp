#include "cluster/supervise/worker_client.h"

#include "core/base/console.h"
#include "core/base/error.h"
#include "core/base/json.h"

namespace keel {

void WorkerClient::log_to(const Path& file) { process_.ask("log_to", {{"file", file.native()}}); }

DeviceFacts WorkerClient::open_device(const DeviceRequest& request) {
  const Json answer = process_.ask("open_device", {{"device", to_json(request)}});
  return {answer.at("description"), answer.at("is_cpu")};
}

void WorkerClient::load_model(const ModelSource& source, std::optional<Recompute> recompute) {
  Json arguments = {{"model", to_json(source)}};
  if (recompute) arguments["recompute"] = *recompute;
  process_.ask("load_model", arguments);
}

void WorkerClient::start_training(const Recipe& recipe, const PreparedData& data, int64_t micro_batch,
                                  const std::optional<Path>& checkpoint) {
  Json arguments = {{"recipe", recipe.text},
                    {"file", recipe.file.native()},
                    {"overrides", recipe.overrides},
                    {"data", to_json(data)},
                    {"micro_batch", micro_batch}};
  if (checkpoint) arguments["checkpoint"] = checkpoint->native();
  process_.ask("start_training", arguments);
}

StepResult WorkerClient::take_step(int64_t step) {
  const Json answer = process_.ask("take_step", {{"step", step}});
  return {answer.at("loss"), answer.at("grad_norm"), answer.at("lr"), answer.at("tokens"),
          answer.at("peak_tensor_bytes")};
}

Json WorkerClient::save(const Path& folder) {
  return process_.ask("save", {{"folder", folder.native()}}).at("files");
}

SetScore WorkerClient::score(const DocumentSet& set, int64_t seq_len, int64_t batch_tokens,
                             const std::function<bool()>& should_stop) {
  process_.ask("start_scoring",
               {{"set", to_json(set)}, {"seq_len", seq_len}, {"batch_tokens", batch_tokens}});
  SetScore score{.name = set.name, .documents = set.documents, .text_bytes = set.bytes};
  Progress progress("scoring " + set.name);
  while (true) {
    if (should_stop()) throw Stopped("stopped");
    const Json answer = process_.ask("score_next", {});
    if (answer.at("labels") == 0) return score;
    score.labels += answer.at("labels").get<int64_t>();
    score.loss_sum += answer.at("loss_sum").get<double>();
    progress.update(static_cast<double>(score.labels) / static_cast<double>(set.tokens - set.documents),
                    fmt::format("loss {:.4f}", score.loss()));
  }
}

void WorkerClient::start_generating(const std::vector<TokenId>& prompt, const Sampling& sampling,
                                    uint64_t seed, int64_t vocabulary) {
  process_.ask("start_generating", {{"prompt", prompt},
                                    {"temperature", sampling.temperature},
                                    {"top_k", sampling.top_k},
                                    {"top_p", sampling.top_p},
                                    {"seed", seed},
                                    {"vocabulary", vocabulary}});
}

TokenId WorkerClient::generate_next() { return process_.ask("generate_next", {}).at("id"); }

}  // namespace keel
