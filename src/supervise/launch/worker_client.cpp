#include "supervise/launch/worker_client.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/console.h"
#include "base/error.h"
#include "base/system.h"
#include "run/checkpoint.h"
#include "supervise/launch/rank_variables.h"

namespace keel {

void settle_shared_devices(std::vector<OpenDevice::Answer>& answers, const std::vector<RankFacts>& ranks,
                           bool may_share) {
  std::map<std::pair<std::string, std::string>, std::vector<size_t>> users;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    if (const std::string& identity = answers[rank].facts.identity; !identity.empty())
      users[{ranks[rank].host, identity}].push_back(rank);
  }
  for (const auto& [device, sharers] : users) {
    for (const size_t rank : sharers) answers[rank].facts.memory_bytes /= std::ssize(sharers);
    if (sharers.size() == 1 || may_share) continue;
    answers[sharers[1]].error = fmt::format(
        "ranks {} and {} on {} would use the same device ({}), as they see only {}; give each rank a device, "
        "add hosts, or lower a parallel degree",
        sharers[0], sharers[1], device.first, device.second, answers[sharers[1]].facts.devices);
  }
}

const std::vector<DeviceFacts>& WorkerClient::open_devices(DeviceRequest request, bool has_worked) {
  if (request.collectives == "auto" && is_in_container() && !mpirun_program().empty())
    request.collectives = "gloo";
  std::vector<OpenDevice::Answer> answers = ask_each([&](int64_t rank) {
    request.threads = facts()[rank].threads;
    request.index = facts()[rank].local_rank;
    return OpenDevice{request, rank, std::ssize(facts())};
  });
  settle_shared_devices(answers, facts(), may_share_gpu());
  const auto refuses = [](const OpenDevice::Answer& answer) { return answer.error.has_value(); };
  if (const auto first = std::ranges::find_if(answers, refuses); first != answers.end()) {
    std::set<std::string> all_hosts;
    std::set<std::string> lacking_hosts;
    for (size_t rank = 0; rank < answers.size(); ++rank) {
      all_hosts.insert(facts()[rank].host);
      if (refuses(answers[rank])) lacking_hosts.insert(facts()[rank].host);
    }
    const std::string& refusal = *first->error;
    if (!has_worked && lacking_hosts == all_hosts) throw InputError(refusal);
    blame(
        {"error", first - answers.begin(), name(first - answers.begin()) + ": " + refusal, Remedy::kExclude});
  }
  for (const OpenDevice::Answer& answer : answers) {
    devices_.push_back(answer.facts);
    if (!devices_.back().address.empty()) note_own_device(std::ssize(devices_) - 1, devices_.back().address);
    if (devices_.back().is_cpu == devices_.front().is_cpu) continue;
    // It may have lost its driver, and then a spare is the cure.
    const int64_t lacking = devices_.front().is_cpu ? 0 : std::ssize(devices_) - 1;
    blame({"error", lacking,
           name(lacking) +
               " has no accelerator, unlike other ranks; choose the device, or use hosts of one kind",
           Remedy::kExclude});
  }
  return devices_;
}

void WorkerClient::join(const Layout& parallel) {
  const std::vector<std::string> own = addresses();
  std::map<std::string, int64_t> ranks_by_host;
  for (const RankFacts& rank : facts()) ++ranks_by_host[rank.host];
  const bool is_strict = environment("KEEL_STRICT_COLLECTIVES") == "1";
  ask_each([&](int64_t rank) {
    return JoinGroups{parallel, is_strict, own[rank], facts()[rank].local_rank,
                      ranks_by_host[facts()[rank].host]};
  });
}

void WorkerClient::log_to(const Path& file) {
  ask(LogTo{file});
  note_log(file);
}

void WorkerClient::require_passed(const std::vector<std::vector<Check>>& checks_by_rank) {
  std::vector<int64_t> failed;
  Check first;
  for (int64_t rank = 0; rank < std::ssize(checks_by_rank); ++rank) {
    const auto wrong = std::ranges::find(checks_by_rank[rank], false, &Check::ok);
    if (wrong == checks_by_rank[rank].end()) continue;
    if (failed.empty()) first = *wrong;
    failed.push_back(rank);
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

std::string WorkerClient::find_damage(const Path& checkpoint) {
  const auto answers = ask(VerifyCheckpoint{checkpoint});
  const auto first = std::ranges::find_if(answers, [](const auto& damage) { return damage.has_value(); });
  if (first == answers.end()) return {};
  // A checkpoint is not given up on one host's word.
  const int64_t rank = first - answers.begin();
  try {
    Checkpoint(checkpoint).verify(rank, std::ssize(answers));
  } catch (const Stopped&) {
    throw;
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  blame({"error", rank,
         fmt::format("{} cannot read a checkpoint that is sound here: {}", name(rank), **first)});
}

int64_t WorkerClient::free_bytes() {
  std::vector<int64_t> bytes = ask(MeasureFreeMemory());
  std::map<std::pair<std::string, std::string>, int64_t> sharers;
  const auto sharers_of = [&](size_t rank) -> int64_t& {
    return sharers[{facts()[rank].host, devices_[rank].identity}];
  };
  for (size_t rank = 0; rank < bytes.size(); ++rank) ++sharers_of(rank);
  for (size_t rank = 0; rank < bytes.size(); ++rank) bytes[rank] /= sharers_of(rank);
  return std::ranges::min(bytes);
}

SetScore WorkerClient::score(const DocumentSet& set, int64_t seq_len, int64_t batch_tokens,
                             const std::function<bool()>& should_stop) {
  ask(StartScoring{set, seq_len, batch_tokens});
  SetScore score{.name = set.name, .documents = set.documents, .text_bytes = set.bytes};
  Progress progress("scoring " + set.name);
  while (true) {
    if (should_stop()) throw Stopped("stopped");
    const std::vector<WindowScore> windows = ask_joined(ScoreWindows());
    if (windows.empty()) return score;
    for (const WindowScore& window : windows) {
      score.labels += window.labels;
      score.loss_sum += window.loss_sum;
    }
    progress.update(static_cast<double>(score.labels) / static_cast<double>(set.scored_labels()),
                    fmt::format("loss {:.4f}", score.loss()));
  }
}

}  // namespace keel
