// bench_supervisor RANKS STEP_SECONDS STEPS follows simulated ranks over loopback with the supervisor's own
// code, and prints as JSON what that costs. In the last step one of them freezes.
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/console.h"
#include "base/error.h"
#include "base/json.h"
#include "supervise/launch/worker_client.h"
#include "supervise/watch/straggler_watch.h"

namespace keel {
namespace {

double processor_seconds() { return static_cast<double>(clock()) / CLOCKS_PER_SEC; }

// One process plays all ranks and their parents.
void play_ranks(const Rendezvous& rendezvous, int64_t ranks, double step_seconds, int64_t last_step,
                int64_t victim) {
  std::vector<Channel> channels;
  const Descriptor poller(epoll_create1(0));
  for (int64_t rank = 0; rank < ranks; ++rank) {
    Channel& channel =
        channels.emplace_back(join_supervisor(rendezvous.whereabouts(), rendezvous.secret(), rank));
    epoll_event interest{.events = EPOLLIN, .data = {.u64 = static_cast<uint64_t>(rank)}};
    epoll_ctl(poller.get(), EPOLL_CTL_ADD, channel.descriptor(), &interest);
    channel.send({{"host", fmt::format("node{}", rank / 8)},
                  {"pid", 0},
                  {"local_rank", rank % 8},
                  {"threads", 1},
                  {"is_bound", true},
                  {"memory_bytes", 0},
                  {"host_memory_bytes", 0},
                  {"reads_kernel_log", false}});
  }

  const std::string answer = Channel::encode(
      to_json(StepResult{2.5, 0.5, 1e-4, 1 << 24, true, {{{step_seconds}, 1 << 30, 0.1, {60, 600, 0, 0}}}}));
  const Stopwatch age;
  Stopwatch stepping;
  int64_t step = 0;
  int64_t asked = 0;
  for (std::array<epoll_event, 1024> events{};;) {
    const int count = epoll_wait(poller.get(), events.data(), events.size(), 1);
    for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
      Channel& channel = channels[event.data.u64];
      if (!channel.take_in()) return;
      while (const std::optional<Json> message = channel.next()) {
        const bool is_frozen = step == last_step && std::cmp_equal(event.data.u64, victim);
        if (message->contains("step")) {
          step = message->at("step");
          stepping = {};
          ++asked;
        } else if (message->at("for_parent") == "vitals") {
          channel.send(
              {{"vitals", {is_frozen ? 1 : std::llround(10 * age.seconds()), step, true, is_frozen}}});
        } else {
          channel.send({{"kernel_log", Json::array()}});
        }
      }
    }
    if (asked < ranks || stepping.seconds() < step_seconds || step == last_step) continue;
    asked = 0;
    for (Channel& channel : channels) channel.send_encoded(answer);
  }
}

void follow(int64_t ranks, double step_seconds, int64_t steps) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  const int64_t victim = ranks * 2 / 3;
  Rendezvous rendezvous(false);
  if (fork() == 0) {
    play_ranks(rendezvous, ranks, step_seconds, steps + 1, victim);
    _exit(0);
  }
  const Stopwatch meeting;
  WorkerClient workers(rendezvous.gather(ranks, [&] {
    if (meeting.seconds() > 300) fail("the simulated ranks did not all connect");
  }));
  workers.expect(step_seconds, HangLimits::for_steps_of(step_seconds));
  StragglerWatch stragglers(Mesh({.data = ranks}), ranks, 1.25);

  Stopwatch wall;
  double used = processor_seconds();
  const auto cores = [&] { return (processor_seconds() - used) / wall.seconds(); };
  for (int64_t step = 1; step <= steps; ++step) stragglers.add(workers.take_step({step}).ranks);
  Json report = {{"cores", cores()},
                 {"processor_seconds_a_step", (processor_seconds() - used) / static_cast<double>(steps)}};
  wall = {};
  used = processor_seconds();
  try {
    workers.take_step({steps + 1});
  } catch (const RankFailure& error) {
    report.update({{"cores_in_a_hang", cores()},
                   {"seconds_to_name_it", wall.seconds()},
                   {"is_named", error.failure.rank == victim}});
  }
  print_json(report);
}

}  // namespace
}  // namespace keel

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  keel::follow(std::stoll(arguments.at(0)), std::stod(arguments.at(1)), std::stoll(arguments.at(2)));
  return 0;
} catch (const std::exception& error) {
  keel::print_note(error.what());
  return 1;
}
