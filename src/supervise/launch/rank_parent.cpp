#include "supervise/launch/rank_parent.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <iostream>

#include "base/error.h"
#include "base/json.h"
#include "base/signals.h"
#include "base/subprocess.h"
#include "base/system.h"
#include "base/units.h"
#include "layout/hosts.h"
#include "run/channel.h"
#include "run/vitals.h"
#include "supervise/launch/kernel_log.h"
#include "supervise/launch/rank_variables.h"
#include "supervise/launch/rendezvous.h"

namespace keel {
namespace {

struct Seat {
  int64_t rank = 0;
  int64_t local_rank = 0;
  int64_t local_ranks = 1;
};

Seat seat_from_mpirun() {
  const auto number = [](const char* variable) {
    const std::optional<std::string> value = environment(variable);
    if (!value)
      refuse("{} is not set; `keel rank` is started by `keel train`, through Open MPI's mpirun", variable);
    return std::stoll(*value);
  };
  return {number("OMPI_COMM_WORLD_RANK"), number("OMPI_COMM_WORLD_LOCAL_RANK"),
          number("OMPI_COMM_WORLD_LOCAL_SIZE")};
}

// Returns in a process for each of this host's ranks.
Seat fork_ranks(const std::vector<Host>& hosts) {
  const std::string own = environment(kHostVariable).value_or(own_host());
  int64_t first = 0;
  for (const Host& host : hosts) {
    if (hosts.size() > 1 && !is_same_host(host.name, own)) {
      first += host.ranks;
      continue;
    }
    for (int64_t index = 1; index < host.ranks; ++index) {
      const pid_t child = fork();
      if (child < 0) fail_system("cannot start a rank");
      if (child == 0) return {first + index, index, host.ranks};
    }
    return {first, 0, host.ranks};
  }
  fail("{} is not among the run's hosts; name them as they name themselves", own);
}

std::vector<Processor> allowed_processors() {
  cpu_set_t allowed;
  std::vector<Processor> processors;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return processors;
  for (int id = 0; id < CPU_SETSIZE; ++id) {
    if (!CPU_ISSET(id, &allowed)) continue;
    Processor& processor = processors.emplace_back(Processor{.id = id});
    const std::string topology = fmt::format("/sys/devices/system/cpu/cpu{}/topology/", id);
    std::ifstream(topology + "physical_package_id") >> processor.package;
    std::ifstream(topology + "core_id") >> processor.core;
  }
  return processors;
}

void bind_to(const std::vector<int>& ids) {
  if (ids.empty()) return;
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int id : ids) CPU_SET(id, &set);
  if (sched_setaffinity(0, sizeof set, &set) != 0) fail_system("cannot bind to processors");
}

std::vector<std::string> worker_command() {
  const Path program = program_folder() / "keel-worker";
  if (access(program.c_str(), X_OK) != 0)
    fail("{} is missing, so this Keel cannot run models; build it with LibTorch (./run build)", program);
  return {program};
}

class Parent {
 public:
  explicit Parent(Channel& supervisor) : supervisor_(supervisor) {
    auto [own_end, workers_end] = Channel::pair();
    const auto [memory, view] = create_vitals();
    vitals_ = view;
    worker_.emplace(worker_command(), [&, parent = getpid()] {
      // Signals are for the supervisor, which has the worker save before it ends.
      for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2}) std::signal(number, SIG_IGN);
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (getppid() != parent) _exit(kExitFailure);
      const int moved = fcntl(memory.get(), F_DUPFD_CLOEXEC, kVitalsDescriptor);
      hand_down(workers_end.descriptor(), kChannelDescriptor);
      hand_down(moved, kVitalsDescriptor);
      hand_down(STDERR_FILENO, STDOUT_FILENO);
    });
    to_worker_.emplace(std::move(own_end));
  }

  pid_t worker_pid() const { return worker_->pid(); }
  bool reads_kernel_log() const { return log_.is_readable(); }

  // Until the supervisor hangs up. Ending sooner would have mpirun kill the other ranks, and the supervisor
  // might hear of those first.
  void serve() {
    while (true) {
      std::array<pollfd, 2> watched = {
          {{supervisor_.descriptor(), POLLIN}, {to_worker_ ? to_worker_->descriptor() : -1, POLLIN}}};
      poll(watched.data(), watched.size(), signals_.empty() ? 1000 : 2);
      // Slurm warns of a preemption by signalling the job's steps, which the supervisor is not in.
      if (stop_requested() && !std::exchange(has_told_of_signal_, true))
        supervisor_.send({{"signalled", stop_cause()}});
      send_due_signals();
      if (watched[1].revents != 0) hear_worker();
      if (watched[0].revents != 0 && !supervisor_.take_in()) return;
      while (const std::optional<Json> message = supervisor_.next()) {
        if (message->contains("for_parent")) {
          answer(*message);
        } else if (to_worker_) {
          to_worker_->send(*message);
        }
      }
    }
  }

 private:
  void hear_worker() {
    if (to_worker_ && to_worker_->take_in()) {
      while (std::optional<Json> message = to_worker_->next()) {
        // This host's limit may not be the supervisor's.
        if (message->contains("error")) (*message)["error"] = with_size_limit(message->at("error"));
        supervisor_.send(*message);
      }
      return;
    }
    to_worker_.reset();
    std::string end = worker_->await_end(10).value_or("closed its connection");
    if (end == "was killed" && log_.ran_out_of_memory(worker_pid()))
      end += " by the system, which ran out of memory";
    if (vitals_->last_words.front() != 0) end = fmt::format("failed: {}", vitals_->last_words.data());
    supervisor_.send({{"ended", end}});
  }

  void answer(const Json& message) {
    const Json& question = message.at("for_parent");
    if (question == "vitals")
      supervisor_.send(
          {{"vitals", {vitals_->pulse.load(), vitals_->progress.load(), vitals_->waits > 0, is_stopped()}}});
    if (question == "kernel_log") supervisor_.send({{"kernel_log", log_.lines()}});
    if (question != "signals") return;
    for (const Json& signal : message.at("signals"))
      signals_.emplace(age_.seconds() + signal.at(0).get<double>(), signal.at(1));
  }

  // By a signal or by a debugger.
  bool is_stopped() const {
    std::string facts;
    std::getline(std::ifstream(fmt::format("/proc/{}/stat", worker_pid())), facts);
    const size_t name_end = facts.rfind(") ");
    return name_end != std::string::npos && (facts[name_end + 2] == 'T' || facts[name_end + 2] == 't');
  }

  void send_due_signals() {
    for (; !signals_.empty() && signals_.begin()->first <= age_.seconds(); signals_.erase(signals_.begin())) {
      if (to_worker_) kill(worker_pid(), signals_.begin()->second);
    }
  }

  Channel& supervisor_;
  KernelLog log_;
  const Vitals* vitals_ = nullptr;
  std::optional<ChildProcess> worker_;
  std::optional<Channel> to_worker_;  // empty once it has ended
  bool has_told_of_signal_ = false;
  Stopwatch age_;
  std::multimap<double, int> signals_;  // that a drill has ordered, by when
};

}  // namespace

std::vector<int> share_of_processors(std::vector<Processor> processors, int64_t ranks, int64_t index,
                                     int64_t threads) {
  const int64_t each = std::ssize(processors) / ranks;
  std::ranges::sort(processors);
  std::vector<int> ids;
  for (int64_t i = 0; i < each && each >= threads; ++i) ids.push_back(processors[index * each + i].id);
  return ids;
}

void run_rank(const std::string& whereabouts, int64_t threads, const std::string& hosts) {
  outlast_interrupts();
  sigset_t none{};
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  const bool is_alone = whereabouts == "-";
  // ssh passes no variables on.
  std::string secret = environment(kSecretVariable).value_or("");
  if (!is_alone && secret.empty()) std::cin >> secret;
  Seat seat;
  if (!is_alone) seat = hosts.empty() ? seat_from_mpirun() : fork_ranks(read_hosts(hosts));
  if (threads == 0) threads = std::max<int64_t>(available_processors() / seat.local_ranks, 1);
  const std::vector<int> processors =
      share_of_processors(allowed_processors(), seat.local_ranks, seat.local_rank, threads);
  bind_to(processors);
  // OpenMP's threads spin between tasks, which would starve those that they share a processor with.
  if (processors.empty()) setenv("OMP_WAIT_POLICY", "passive", 0);

  Channel supervisor(is_alone ? Descriptor(kChannelDescriptor)
                              : join_supervisor(whereabouts, secret, seat.rank));
  fcntl(supervisor.descriptor(), F_SETFD, FD_CLOEXEC);
  if (!is_alone) {
    const std::optional<Json> variables = supervisor.receive();
    if (!variables) return;
    adopt_variables(*variables);
  }
  Json facts = {{"host", own_host()},
                {"local_rank", seat.local_rank},
                {"threads", threads},
                {"is_bound", is_alone || !processors.empty()},
                {"host_memory_bytes", shared_memory_room_bytes()},
                {"memory_bytes", available_memory_bytes()}};
  try {
    Parent parent(supervisor);
    facts.update({{"pid", parent.worker_pid()}, {"reads_kernel_log", parent.reads_kernel_log()}});
    supervisor.send(facts);
    parent.serve();
  } catch (const std::exception& error) {
    supervisor.send({{"error", error.what()}, {"status", kExitBadInput}});
  }
  // A scheduler ends the host's other ranks with this process.
  while (wait(nullptr) > 0) {
  }
}

}  // namespace keel
