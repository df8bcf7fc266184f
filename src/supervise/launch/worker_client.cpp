#include "supervise/launch/worker_client.h"

#include <set>
#include "base/console.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/system.h"
#include "recipe/recipe.h"
#include "run/checkpoint.h"

namespace keel {

const std::vector<DeviceFacts>& WorkerClient::open_devices(DeviceRequest request, bool has_worked) {
  const auto arguments = [&](int64_t rank) {
    request.threads = facts()[rank].threads;
    request.index = facts()[rank].local_rank;
    return Json{{"device", to_json(request)}, {"rank", rank}, {"ranks", facts().size()}};
  };
  const std::vector<Json> answers = ask_each("open_device", arguments);
  const auto refuses = [](const Json& answer) { return answer.contains("refusal"); };
  if (const auto first = std::ranges::find_if(answers, refuses); first != answers.end()) {
    std::set<std::string> all_hosts;
    std::set<std::string> lacking_hosts;
    for (size_t rank = 0; rank < answers.size(); ++rank) {
      all_hosts.insert(facts()[rank].host);
      if (refuses(answers[rank])) lacking_hosts.insert(facts()[rank].host);
    }
    const std::string refusal = first->at("refusal");
    if (!has_worked && lacking_hosts == all_hosts) throw InputError(refusal);
    blame(
        {"error", first - answers.begin(), name(first - answers.begin()) + ": " + refusal, Remedy::kExclude});
  }
  for (const Json& answer : answers) {
    devices_.push_back(device_facts_from_json(answer));
    if (!devices_.back().address.empty()) note_own_device(std::ssize(devices_) - 1, devices_.back().address);
    if (devices_.back().is_cpu == devices_.front().is_cpu) continue;
    // It may have lost its driver, and then a spare is the cure.
    const int64_t lacking = devices_.front().is_cpu ? 0 : std::ssize(devices_) - 1;
    blame({"error", lacking,
           name(lacking) +
               " has no accelerator, unlike other ranks; set train.device, or use hosts of one kind",
           Remedy::kExclude});
  }
  return devices_;
}

void WorkerClient::join(const ParallelRecipe& parallel, int64_t key_value_copies) {
  Json arguments = {{"parallel",
                     {parallel.tensor, parallel.pipeline, parallel.data, parallel.zero, parallel.sequence,
                      parallel.schedule, parallel.chunks}},
                    {"key_value_copies", key_value_copies},
                    {"strict", environment("KEEL_STRICT_COLLECTIVES") == "1"}};
  if (devices_.size() > 1 && devices_.front().uses_nccl) {
    arguments["nccl_id"] =
        ask_each("new_nccl_id", [](int64_t rank) { return Json{{"is_wanted", rank == 0}}; }).front().at("id");
  }
  ask("join", arguments);
}

std::vector<std::vector<Check>> WorkerClient::check(const char* what, uint64_t seed) {
  std::vector<std::vector<Check>> checks;
  for (const Json& answer : ask("check", {{"what", what}, {"seed", seed}}))
    checks.push_back(checks_from_json(answer.at("checks")));
  return checks;
}

void WorkerClient::insist_on(const char* what, uint64_t seed) {
  std::vector<int64_t> failed;
  Check first;
  for (int64_t rank = 0; const std::vector<Check>& checks : check(what, seed)) {
    if (const auto wrong = std::ranges::find(checks, false, &Check::ok); wrong != checks.end()) {
      if (failed.empty()) first = *wrong;
      failed.push_back(rank);
    }
    ++rank;
  }
  if (failed.empty()) return;
  // What fails on all of several ranks is no fault of a host's.
  const bool is_general = failed.size() > 1 && failed.size() == facts().size();
  blame({.cause = "corruption",
         .rank = is_general ? std::nullopt : std::optional(failed.front()),
         .message = fmt::format(R"({} failed the check "{}": {}. `keel doctor` tells more)",
                                is_general ? "every rank" : name(failed.front()), first.name, first.detail),
         .remedy = is_general ? Remedy::kStop : Remedy::kExclude});
}

void WorkerClient::load_model(const ModelSource& source) { ask("load_model", {{"model", to_json(source)}}); }

void WorkerClient::load_as_exported(const ModelSource& source, DType dtype) {
  ask("load_model", {{"model", to_json(source)}, {"dtype", dtype}});
}

void WorkerClient::start_training(const Recipe& recipe, const ModelSource& source, bool resumes,
                                  const PreparedData& data, const RunRecord& record) {
  ask("start_training", {{"recipe", recipe.text},
                         {"file", recipe.file.native()},
                         {"overrides", recipe.overrides},
                         {"recompute", recipe.train.recompute},
                         {"model", to_json(source)},
                         {"resumes", resumes},
                         {"data", to_json(data)},
                         {"start", to_json(record.start.value())},
                         {"micro_batch", record.micro_batch}});
}

StepResult WorkerClient::take_step(const StepRequest& request) {
  const std::vector<Json> answers = ask("take_step", to_json(request));
  StepResult result = step_result_from_json(answers.front());
  for (size_t rank = 1; rank < answers.size(); ++rank)
    result.ranks.push_back(std::move(step_result_from_json(answers[rank]).ranks.at(0)));
  return result;
}

std::vector<uint64_t> WorkerClient::replica_checksums() {
  std::vector<uint64_t> checksums;
  for (const Json& answer : ask("checksum_replica", {})) checksums.push_back(answer.at("checksum"));
  return checksums;
}

void WorkerClient::start_saving(const Path& folder, bool in_background) {
  ask("start_saving", {{"folder", folder.native()}, {"in_background", in_background}});
}

bool WorkerClient::has_saved() {
  return std::ranges::all_of(ask("poll_saving", {{"collects", false}}),
                             [](const Json& answer) { return answer.at("is_done").get<bool>(); });
}

Json WorkerClient::collect_save(SaveCost& cost) {
  Json files = Json::array();
  for (const Json& answer : ask("poll_saving", {{"collects", true}})) {
    cost.stalled_seconds = std::max(cost.stalled_seconds, answer.at("stalled_seconds").get<double>());
    cost.processor_seconds = std::max(cost.processor_seconds, answer.at("processor_seconds").get<double>());
    files.push_back(answer.at("files"));
  }
  return files;
}

std::string WorkerClient::find_damage(const Path& checkpoint) {
  const std::vector<Json> answers = ask("verify_checkpoint", {{"folder", checkpoint.native()}});
  const auto first = std::ranges::find_if(
      answers, [](const Json& answer) { return !answer.at("damage").get<std::string>().empty(); });
  if (first == answers.end()) return {};
  // A checkpoint is not given up on one host's word.
  const int64_t rank = first - answers.begin();
  try {
    const Checkpoint stored(checkpoint);
    for (const char* state : kCheckpointStates) stored.verify(state, rank, std::ssize(answers));
  } catch (const Stopped&) {
    throw;
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  blame({"error", rank,
         fmt::format("{} cannot read a checkpoint that is sound here: {}", name(rank),
                     first->at("damage").get<std::string>())});
}

void WorkerClient::spoil(int64_t rank, const std::string& what, uint64_t seed) {
  // A lasting fault is one that matters: the highest bit of the exponent.
  const uint64_t bit = what == "device" ? 30 : seed % 32;
  ask_each("spoil", [&](int64_t other) {
    return Json{{"what", other == rank ? what : ""},
                {"bit", bit},
                {"place", random_bits(seed, 0)},
                {"products_before", what == "device" ? 0 : random_bits(seed, 1) % 16}};
  });
}

SetScore WorkerClient::score(const DocumentSet& set, int64_t seq_len, int64_t batch_tokens,
                             const std::function<bool()>& should_stop) {
  ask("start_scoring", {{"set", to_json(set)}, {"seq_len", seq_len}, {"batch_tokens", batch_tokens}});
  SetScore score{.name = set.name, .documents = set.documents, .text_bytes = set.bytes};
  Progress progress("scoring " + set.name);
  while (true) {
    if (should_stop()) throw Stopped("stopped");
    const Json answer = ask("score_next", {}).front();
    if (answer.at("labels") == 0) return score;
    score.labels += answer.at("labels").get<int64_t>();
    score.loss_sum += answer.at("loss_sum").get<double>();
    progress.update(static_cast<double>(score.labels) / static_cast<double>(set.scored_labels()),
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

TokenId WorkerClient::generate_next() { return ask("generate_next", {}).front().at("id"); }

}  // namespace keel
