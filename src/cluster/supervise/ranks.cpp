#include "cluster/supervise/ranks.h"

#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <array>

#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/signals.h"
#include "core/base/system.h"
#include "core/base/units.h"

namespace keel {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankFacts, host, pid, local_rank, threads, is_bound, memory_bytes)

Ranks::Ranks(int64_t count, const std::vector<Host>& hosts, int64_t threads) {
  if (count == 1 && hosts.empty()) {
    start_alone(threads);
  } else {
    launch(count, hosts, threads);
  }
}

void Ranks::start_alone(int64_t threads) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) fail_system("cannot connect to a worker");
  channels_.emplace_back(Descriptor(ends[0]));
  only_worker_ = start_worker(Descriptor(ends[1]));
  facts_.push_back({.host = host_name(),
                    .pid = only_worker_->pid(),
                    .threads = threads > 0 ? threads : available_processors(),
                    .memory_bytes = available_memory_bytes()});
}

void Ranks::launch(int64_t count, const std::vector<Host>& hosts, int64_t threads) {
  constexpr double kStartSeconds = 600;
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur < static_cast<rlim_t>(count) + 512) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  Rendezvous rendezvous(!hosts.empty());
  Launcher& launcher = launcher_.emplace(count, hosts, threads, rendezvous);
  const Stopwatch starting;
  const auto check = [&] {
    throw_if_stop_requested();
    launcher.check();
    if (starting.seconds() > kStartSeconds) fail("not all ranks had started after {}{}", format_seconds(kStartSeconds), launcher.output());
  };
  for (Descriptor& socket : rendezvous.gather(count, check)) channels_.emplace_back(std::move(socket));
  for (int64_t rank = 0; rank < count; ++rank) facts_.push_back(receive(rank).get<RankFacts>());
}

Json Ranks::receive(int64_t rank) {
  std::optional<Json> answer = channels_[rank].receive();
  if (answer && !answer->contains("error") && !answer->contains("ended")) return std::move(*answer);

  const std::string who = only_worker_ ? "the worker" : fmt::format("rank {}{}", rank, rank < std::ssize(facts_) ? " on " + facts_[rank].host : "");
  if (answer && answer->contains("error")) {
    const std::string message = answer->at("error");
    if (answer->at("status") == kExitBadInput) throw InputError(message);
    throw RankFailure(only_worker_ ? message : who + ": " + message, rank, false);
  }
  std::optional<std::string> end;
  if (answer) end = answer->at("ended").get<std::string>();
  if (only_worker_) end = only_worker_->await_end(10);
  throw RankFailure(fmt::format("{} {}{}", who, end.value_or("lost its connection"), launcher_ ? launcher_->output() : ""), rank, true);
}

std::vector<Json> Ranks::ask(const char* request, const std::function<Json(int64_t)>& arguments) {
  std::vector<pollfd> awaited;
  for (int64_t rank = 0; rank < std::ssize(channels_); ++rank) {
    Json message = arguments(rank);
    message["request"] = request;
    // A rank that is gone shows below, with the cause.
    channels_[rank].send(message);
    awaited.push_back({channels_[rank].descriptor(), POLLIN});
  }
  std::vector<Json> answers(channels_.size());
  for (size_t missing = answers.size(); missing > 0;) {
    if (poll(awaited.data(), awaited.size(), -1) <= 0) continue;
    for (int64_t rank = 0; rank < std::ssize(awaited); ++rank) {
      if (awaited[rank].revents == 0) continue;
      // Ranks that have answered are still watched: others may be waiting for one that dies.
      answers[rank] = receive(rank);
      --missing;
    }
  }
  return answers;
}

}  // namespace keel
