#include "supervise/launch/ranks.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <array>

#include "base/error.h"
#include "base/json.h"
#include "base/signals.h"
#include "base/system.h"
#include "base/units.h"
#include "scheduler/scheduler.h"
#include "supervise/launch/rank_variables.h"

namespace keel {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankFacts, host, pid, local_rank, threads, is_bound, memory_bytes,
                                   host_memory_bytes, reads_kernel_log)

Ranks::Ranks(int64_t count, const std::vector<Host>& hosts, int64_t threads, double start_seconds) {
  if (count == 1 && hosts.empty()) {
    start_alone(threads);
  } else {
    launch(count, hosts, threads, start_seconds);
  }
  meet();
}

Ranks::Ranks(std::vector<Descriptor> connections) {
  for (Descriptor& socket : connections) channels_.emplace_back(std::move(socket));
  meet();
}

void Ranks::start_alone(int64_t threads) {
  auto [own_end, parents_end] = Channel::pair();
  only_parent_.emplace(
      std::vector<std::string>{program_folder() / "keel", "rank", "-", std::to_string(threads)},
      [&] { hand_down(parents_end.descriptor(), kChannelDescriptor); });
  channels_.push_back(std::move(own_end));
}

void Ranks::launch(int64_t count, const std::vector<Host>& hosts, int64_t threads, double start_seconds) {
  // So many would bring the machine down before any could be asked how much memory it has.
  constexpr int64_t kIdleRankBytes = int64_t{128} << 20;
  if (const int64_t room = shared_memory_room_bytes(); hosts.empty() && count * kIdleRankBytes > room) {
    refuse(
        "{} ranks need {} merely to start, and this machine has {} available; use fewer, or name hosts with "
        "--hosts",
        format_count(count), format_bytes(count * kIdleRankBytes), format_bytes(room));
  }
  if (rlimit files{};
      getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur < 2 * static_cast<rlim_t>(count) + 512) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  Rendezvous rendezvous(!hosts.empty());
  Launcher& launcher = launcher_.emplace(count, hosts, threads, rendezvous);
  const Stopwatch starting;
  const auto check = [&] {
    throw_if_stop_requested();
    std::optional<std::string> end = launcher.end();
    if (starting.seconds() > start_seconds) end = format_seconds(start_seconds) + " passed";
    if (end) throw LaunchFailure(fmt::format("{} before all ranks had started\n{}", *end, launcher.output()));
  };
  for (Descriptor& socket : rendezvous.gather(count, check)) channels_.emplace_back(std::move(socket));
  const std::string variables = Channel::encode(variables_for_ranks());
  for (Channel& channel : channels_) channel.send_encoded(variables);
}

void Ranks::meet() {
  poller_ = Descriptor(epoll_create1(EPOLL_CLOEXEC));
  for (size_t rank = 0; rank < channels_.size(); ++rank) {
    const int socket = channels_[rank].descriptor();
    epoll_event interest{.events = EPOLLIN, .data = {.u64 = rank}};
    // A frozen rank must not hold up a long message for ever.
    const timeval patience{.tv_sec = 60};
    setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    if (epoll_ctl(poller_.get(), EPOLL_CTL_ADD, socket, &interest) != 0)
      fail_system("cannot watch the ranks");
  }
  is_connected_.assign(channels_.size(), true);
  owes_vitals_.assign(channels_.size(), false);
  for (const Json& facts : await_answers()) facts_.push_back(facts.get<RankFacts>());
}

// A parent hangs up once its worker is dead, so that none is left to hold a device or write a file.
Ranks::~Ranks() {
  constexpr double kEndSeconds = 5;
  for (const Channel& channel : channels_) shutdown(channel.descriptor(), SHUT_WR);
  try {
    for (const Stopwatch waiting;
         waiting.seconds() < kEndSeconds && std::ranges::count(is_connected_, true) > 0;)
      listen(0.05, [](int64_t /*rank*/, Json& /*message*/) {});
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): they are ended either way
  }
  channels_.clear();
}

std::string Ranks::name(int64_t rank) const {
  return fmt::format("rank {}{}", rank, rank < std::ssize(facts_) ? " on " + facts_[rank].host : "");
}

void Ranks::expect(double usual_seconds, const HangLimits& limits) {
  usual_seconds_ = usual_seconds;
  limits_ = limits;
}

void Ranks::log_to(const Path& file) {
  ask("log_to", {{"file", file.native()}});
  log_ = file;
}

void Ranks::order_signals(int64_t rank, const std::vector<std::pair<double, int>>& signals) {
  channels_.at(rank).send({{"for_parent", "signals"}, {"signals", signals}});
}

std::vector<Json> Ranks::ask(const char* request, Json arguments) {
  arguments["request"] = request;
  const std::string bytes = Channel::encode(arguments);
  // A rank that is gone shows among the answers, with the cause.
  for (Channel& channel : channels_) channel.send_encoded(bytes);
  return await_answers();
}

std::vector<Json> Ranks::ask_each(const char* request, const std::function<Json(int64_t)>& arguments) {
  for (int64_t rank = 0; rank < std::ssize(channels_); ++rank) {
    Json message = arguments(rank);
    message["request"] = request;
    channels_[rank].send(message);
  }
  return await_answers();
}

void Ranks::listen(double seconds, const Listener& listener) {
  std::array<epoll_event, 256> events{};
  const int count = epoll_wait(poller_.get(), events.data(), events.size(), static_cast<int>(seconds * 1000));
  for (int i = 0; i < count; ++i) {
    const auto rank = static_cast<int64_t>(events.at(i).data.u64);
    Channel& channel = channels_[rank];
    const bool is_open = channel.take_in();
    while (std::optional<Json> message = channel.next()) listener(rank, *message);
    if (is_open) continue;
    epoll_ctl(poller_.get(), EPOLL_CTL_DEL, channel.descriptor(), nullptr);
    is_connected_[rank] = false;
    Json lost = {{"lost", true}};
    listener(rank, lost);
  }
}

std::optional<Failure> Ranks::failure_in(int64_t rank, const Json& message) const {
  if (message.contains("lost")) return Failure{"lost", rank, name(rank) + " lost its connection"};
  if (message.contains("error"))
    return Failure{"error", rank, name(rank) + ": " + message["error"].get<std::string>()};
  if (!message.contains("ended")) return {};
  const std::string end = message["ended"];
  return Failure{end.starts_with("failed") ? "error" : "crash", rank, name(rank) + " " + end};
}

std::vector<Json> Ranks::await_answers() {
  // Asking 16,384 ranks takes a fifth of a second.
  const double probe_seconds =
      std::min(0.2 + 1e-4 * static_cast<double>(channels_.size()), limits_.stopped_seconds / 3);
  const double overdue_seconds = std::min(1.2 * usual_seconds_.value_or(1), 10.0);
  std::vector<Json> answers(channels_.size());
  size_t missing = answers.size();
  std::optional<Failure> failure;
  std::optional<HangWatch> watch;
  Stopwatch watched;
  const auto hear = [&](int64_t rank, Json& message) {
    if (const auto vitals = message.find("vitals"); vitals != message.end()) {
      owes_vitals_[rank] = false;
      if (watch)
        watch->hear(rank, {vitals->at(0), vitals->at(1), vitals->at(2), vitals->at(3)}, watched.seconds());
    } else if (message.contains("signalled")) {
      // A SIGTERM may only be a launcher's, that is clearing up after a failure.
      if (message["signalled"] == StopCause::kTimeLimit) request_stop(StopCause::kTimeLimit);
      if (!std::exchange(was_signalled_, true)) stop_if_evicted();
    } else if (message.contains("error") && message.at("status") == kExitBadInput && !usual_seconds_) {
      throw InputError((channels_.size() > 1 ? name(rank) + ": " : "") + message["error"].get<std::string>());
    } else if (std::optional<Failure> reported = failure_in(rank, message)) {
      // Ranks that have answered are still watched: others may be waiting for one that dies.
      if (!failure) failure = std::move(reported);
    } else {
      answers[rank] = std::move(message);
      --missing;
    }
  };
  for (Stopwatch since_probe; missing > 0 && !failure;) {
    listen(0.05, hear);
    if (!usual_seconds_) throw_if_stop_requested();
    if (missing == 0 || failure || since_probe.seconds() < (watch ? probe_seconds : overdue_seconds))
      continue;
    since_probe = {};
    if (!watch) {
      watch.emplace(std::ssize(channels_), limits_, is_job_suspended);
      watched = {};
    }
    failure = watch->judge(watched.seconds());
    if (failure && failure->rank) failure->message.insert(0, name(*failure->rank) + " ");
    const std::string probe = Channel::encode({{"for_parent", "vitals"}});
    for (size_t rank = 0; rank < channels_.size() && !failure; ++rank) {
      if (!owes_vitals_[rank]) owes_vitals_[rank] = channels_[rank].send_encoded(probe);
    }
  }
  if (failure) blame(std::move(*failure));
  return answers;
}

void Ranks::blame(Failure failure) {
  constexpr double kEvidenceSeconds = 2;
  if (failure.cause == "lost" && failure.rank) is_connected_[*failure.rank] = false;
  std::vector<bool> is_awaited = is_connected_;
  const std::string question = Channel::encode({{"for_parent", "kernel_log"}});
  for (Channel& channel : channels_) channel.send_encoded(question);
  std::map<int64_t, std::vector<std::string>> kernel_logs;
  for (const Stopwatch waiting;
       waiting.seconds() < kEvidenceSeconds && std::ranges::count(is_awaited, true) > 0;) {
    listen(0.05, [&](int64_t rank, Json& message) {
      if (message.contains("kernel_log") || message.contains("lost")) is_awaited[rank] = false;
      if (!message.value("kernel_log", Json()).empty()) kernel_logs[rank] = message["kernel_log"];
      // The first to complain may only have lost a peer.
      const std::optional<Failure> other = failure_in(rank, message);
      if (other && other->cause != "error" && failure.cause == "error" && other->rank != failure.rank)
        failure = *other;
    });
  }

  if (const auto silent = std::ranges::find(is_awaited, true);
      silent != is_awaited.end() && failure.cause == "error" && !facts_.empty()) {
    const int64_t rank = silent - is_awaited.begin();
    failure = {"lost", rank, fmt::format("{} does not answer, after {}", name(rank), failure.message)};
  }
  const auto host_of = [&](int64_t rank) { return rank < std::ssize(facts_) ? facts_[rank].host : ""; };
  for (auto& [rank, lines] : kernel_logs) {
    std::erase_if(lines, [&, &own = own_devices_[host_of(rank)]](const std::string& line) {
      const auto is_named = [&](const std::string& address) {
        return line.find(address) != std::string::npos;
      };
      return !own.empty() && line.find("(PCI:") != std::string::npos && std::ranges::none_of(own, is_named);
    });
  }

  std::string output = launcher_ ? launcher_->output() : "";
  if (!output.empty() && failure.cause != "hang") failure.message += "\n" + output;
  if (!log_.empty()) output += read_end(Descriptor(open(log_.c_str(), O_RDONLY | O_CLOEXEC)), 4000);
  if (failure.rank) failure.host = host_of(*failure.rank);
  if (classify(failure, output, kernel_logs[failure.rank.value_or(-1)]) || failure.remedy == Remedy::kStop)
    throw RankFailure(failure);
  // Broken hardware on any host explains it better.
  for (const auto& [rank, lines] : kernel_logs) {
    Failure elsewhere{.cause = failure.cause,
                      .message = fmt::format("{}; the kernel of {} reports broken hardware", failure.message,
                                             host_of(rank)),
                      .host = host_of(rank)};
    if (classify(elsewhere, "", lines)) throw RankFailure(elsewhere);
  }
  throw RankFailure(failure);
}

}  // namespace keel
