// The ranks that a supervisor has started, and the watch over them. They end when this object or this process
// does.
#pragma once

#include <functional>
#include <optional>

#include <map>
#include <set>
#include "run/channel.h"
#include "supervise/launch/hang_watch.h"
#include "supervise/launch/launcher.h"

namespace keel {

struct RankFacts {
  std::string host;
  int64_t pid = 0;
  int64_t local_rank = 0;  // among its host's
  int64_t threads = 1;
  bool is_bound = true;           // false if its threads share processors with other ranks'
  int64_t memory_bytes = 0;       // that it may take
  int64_t host_memory_bytes = 0;  // that all on its host may take together
  bool reads_kernel_log = false;
};

// The ranks did not all come up.
class LaunchFailure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class Ranks {
 public:
  // One rank with no `hosts` needs neither MPI nor a network. `threads` is 0 for each rank's share of its
  // host.
  Ranks(int64_t count, const std::vector<Host>& hosts, int64_t threads, double start_seconds = 600);
  // Ranks that someone else has started.
  explicit Ranks(std::vector<Descriptor> connections);
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks();

  const std::vector<RankFacts>& facts() const { return facts_; }
  // "rank 3 on node2".
  std::string name(int64_t rank) const;

  // Sends all ranks the request, and waits for all answers. An error, a death or a hang is thrown as a
  // RankFailure, after which the ranks are of no more use; a rank's refusal of its input, as an InputError.
  std::vector<Json> ask(const char* request, Json arguments);
  std::vector<Json> ask_each(const char* request, const std::function<Json(int64_t)>& arguments);

  // From now on a request is overdue after `usual_seconds`, and a stop no longer interrupts one.
  void expect(double usual_seconds, const HangLimits& limits);
  // The workers' output goes to this file, where failures are looked up.
  void log_to(const Path& file);
  // Completes a failure from what the ranks' hosts know, and throws it. It may turn out to be another rank's.
  [[noreturn]] void blame(Failure failure);
  // For drills: has a rank's parent send its worker each signal after so many seconds.
  void order_signals(int64_t rank, const std::vector<std::pair<double, int>>& signals);

 protected:
  // Once a host has some, what its kernel reports of other devices is passed over.
  void note_own_device(int64_t rank, const std::string& address) {
    own_devices_[facts_.at(rank).host].insert(address);
  }

 private:
  using Listener = std::function<void(int64_t, Json&)>;

  void start_alone(int64_t threads);
  void launch(int64_t count, const std::vector<Host>& hosts, int64_t threads, double start_seconds);
  void meet();
  // Passes on the messages that come within `seconds`. A connection's end is the message {"lost": true}.
  void listen(double seconds, const Listener& listener);
  std::vector<Json> await_answers();
  // Empty if the message reports none.
  std::optional<Failure> failure_in(int64_t rank, const Json& message) const;

  std::optional<ChildProcess> only_parent_;
  std::optional<Launcher> launcher_;
  std::vector<Channel> channels_;
  std::vector<bool> is_connected_;
  std::vector<bool> owes_vitals_;
  Descriptor poller_;
  std::vector<RankFacts> facts_;
  std::optional<double> usual_seconds_;
  HangLimits limits_;
  bool was_signalled_ = false;
  Path log_;
  std::map<std::string, std::set<std::string>> own_devices_;
};

}  // namespace keel
