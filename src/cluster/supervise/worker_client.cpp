#include "cluster/supervise/worker_client.h"

#include "core/base/console.h"
#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/system.h"

namespace keel {

Json WorkerClient::ask(const char* request, const Json& arguments) {
  return ranks_.ask(request, [&](int64_t /*rank*/) { return arguments; }).front();
}

void WorkerClient::log_to(const Path& file) { ask("log_to", {{"file", file.native()}}); }

DeviceFacts WorkerClient::open_device(DeviceRequest request) {
  const std::vector<Json> answers = ranks_.ask("open_device", [&](int64_t rank) {
    request.threads = ranks()[rank].threads;
    request.index = ranks()[rank].local_rank;
    return Json{{"device", to_json(request)}};
  });
  for (size_t rank = 0; rank < answers.size(); ++rank) {
    if (answers[rank].at("is_cpu") == answers[0].at("is_cpu")) continue;
    refuse("only one of {} and {} has an accelerator; set train.device, or use hosts of one kind", ranks()[0].host, ranks()[rank].host);
  }
  return {answers[0].at("description"), answers[0].at("is_cpu")};
}

void WorkerClient::load_model(const ModelSource& source) { ask("load_model", {{"model", to_json(source)}}); }

void WorkerClient::start_training(const Recipe& recipe, const ModelSource& source, bool resumes, const PreparedData& data, int64_t micro_batch) {
  Json arguments = {{"recipe", recipe.text},
                    {"file", recipe.file.native()},
                    {"overrides", recipe.overrides},
                    {"model", to_json(source)},
                    {"resumes", resumes},
                    {"data", to_json(data)},
                    {"micro_batch", micro_batch},
                    {"strict", environment("KEEL_STRICT_COLLECTIVES") == "1"}};
  ranks_.ask("start_training", [&](int64_t rank) {
    arguments["rank"] = rank;
    return arguments;
  });
}

StepResult WorkerClient::take_step(int64_t step, bool traced) {
  const std::vector<Json> answers = ranks_.ask("take_step", [&](int64_t /*rank*/) { return Json{{"step", step}, {"traced", traced}}; });
  StepResult result = step_result_from_json(answers.front());
  for (size_t rank = 1; rank < answers.size(); ++rank) result.ranks.push_back(step_result_from_json(answers[rank]).ranks.at(0));
  return result;
}

Json WorkerClient::save(const Path& folder) {
  Json files = Json::array();
  for (const Json& answer : ranks_.ask("save", [&](int64_t /*rank*/) { return Json{{"folder", folder.native()}}; })) {
    files.insert(files.end(), answer.at("files").begin(), answer.at("files").end());
  }
  return files;
}

SetScore WorkerClient::score(const DocumentSet& set, int64_t seq_len, int64_t batch_tokens,
                             const std::function<bool()>& should_stop) {
  ask("start_scoring",
               {{"set", to_json(set)}, {"seq_len", seq_len}, {"batch_tokens", batch_tokens}});
  SetScore score{.name = set.name, .documents = set.documents, .text_bytes = set.bytes};
  Progress progress("scoring " + set.name);
  while (true) {
    if (should_stop()) throw Stopped("stopped");
    const Json answer = ask("score_next", {});
    if (answer.at("labels") == 0) return score;
    score.labels += answer.at("labels").get<int64_t>();
    score.loss_sum += answer.at("loss_sum").get<double>();
    progress.update(static_cast<double>(score.labels) / static_cast<double>(set.tokens - set.documents),
                    fmt::format("loss {:.4f}", score.loss()));
  }
}

void WorkerClient::start_generating(const std::vector<TokenId>& prompt, const Sampling& sampling,
                                    uint64_t seed, int64_t vocabulary) {
  ask("start_generating", {{"prompt", prompt},
                                    {"temperature", sampling.temperature},
                                    {"top_k", sampling.top_k},
                                    {"top_p", sampling.top_p},
                                    {"seed", seed},
                                    {"vocabulary", vocabulary}});
}

TokenId WorkerClient::generate_next() { return ask("generate_next", {}).at("id"); }

}  // namespace keel
