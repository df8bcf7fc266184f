// The state of one replay. Its methods are in simulation.cpp (the clock), runs.cpp (starting and ending
// jobs), passes.cpp (what the scheduler decides), plans.cpp, preemption.cpp and explain.cpp.
#pragma once

#include <set>

#include "simulate/schedule/faults.h"
#include "simulate/schedule/machine.h"
#include "simulate/schedule/wait_queue.h"

namespace keel::sim {

class Simulation {
 public:
  Simulation(const Workload& workload, const Site& site, const Policy& policy, const Questions& questions);
  Outcome run();

 private:
  static constexpr int32_t kAnySize = std::numeric_limits<int32_t>::max();

  // A job on its devices, or with a job of -1 a node under repair.
  struct Run {
    int32_t job = -1;
    bool is_live = false;
    bool is_preemptible = false;
    uint64_t borrowed = 0;  // from these guarantees
    Time start = 0;
    Time expected_end = 0;
    Time end = 0;
    Time done_at = 0;  // later than `end` if a reservation will kill it
    Pieces pieces;
  };
  // A waiting job with a hold. set_aside() says whether it stays in the queue.
  struct Plan {
    int32_t job = -1;
    Hold hold;
  };
  struct Pending {
    Time since = -1;          // -1: it is not waiting
    uint64_t covered_by = 0;  // these guarantees had room for it when it joined the queue
    int32_t fruitless_failures = 0;
  };
  struct Demand {
    int64_t running = 0;  // devices of a guarantee's owners
    int64_t waiting = 0;
  };
  // What is known of a kind of lane.
  struct Fit {
    uint64_t version = 0;
    Time longest = 0;
    Time preempt_again = 0;
  };
  // The next to be preempted first: the lowest queue, then the latest start.
  using Victim = std::tuple<int64_t, Time, int32_t>;

  // simulation.cpp
  Time next_event();
  void advance_to(Time time);
  void handle_events();
  void fail_node(const Faults::Fault& fault);
  void wake_at(Time time) { wake_ = time > now_ ? std::min(wake_, time) : wake_; }

  // runs.cpp
  Time restart_seconds(int32_t job) const;
  Time seconds_to_finish(int32_t job) const;  // if nothing interrupts it
  Time duration(int32_t job) const;           // as the scheduler expects
  void enqueue(int32_t job);
  void close_wait(int32_t job);
  void change_demand(int32_t job, int running, int waiting);
  // For a job that is in neither the queue nor a plan.
  void begin(int32_t job, const Pieces& pieces);
  int32_t open_run(Run run, const Pieces& pieces);
  void close_run(int32_t number);
  void finish(int32_t number);
  void interrupt(int32_t number, bool by_failure);
  Time keep_saved_work(const Run& run, Loss cause);
  void settle(int32_t job, Fate fate);
  Victim victim_key(int32_t number) const;

  // passes.cpp
  Request request_of(const Lane& lane, Time duration, Reach reach = Reach::kOpenLoans) const;
  Request request_of(int32_t job, Reach reach = Reach::kOpenLoans) const;
  Time longest_of_kind(const Lane& lane);  // whatever its limits
  Time longest_now(const Lane& lane);
  template <class Longest>
  int32_t first_within_limits(int32_t devices, bool shortest, Longest&& of_kind) {
    return queue_.first_of_few(devices, shortest, of_kind,
                               [&](const Lane& lane) { return roster_.full_counter(lane) == nullptr; });
  }
  int32_t first_plannable();
  int32_t first_that_fits();
  bool place(const Request& request);  // into pieces_
  bool try_start(int32_t job, Reach reach = Reach::kOpenLoans);
  int32_t start_in_order();
  void start_on_own_nodes();
  void backfill();
  void schedule();
  void easy_pass();
  void conservative_pass();
  void slurm_pass();
  void slurm_cycle();
  void reserve_pass();

  // plans.cpp
  bool try_start_planned(size_t index);
  void set_hold(const Hold& hold, int sign);
  bool make_plan(int32_t job, Time from = 0, Time give_up = kNever);
  void note_freed(const Pieces& pieces, Time until);
  void compress_plans();
  void set_aside(int32_t job, int sign);
  void drop_plan(size_t index);
  void drop_plans();

  // preemption.cpp
  bool may_try_preempting(const Lane& lane) const;
  bool may_preempt(const Owner& owner, const Run& victim) const;
  bool find_victims(const Request& request, const Owner& owner);
  bool put_off_preempting(const Lane& lane);
  bool try_preempting(int32_t job);
  void preempt_for_waiting_jobs();

  // explain.cpp
  Episode why_waiting(int32_t job, bool with_detail);
  void answer_questions(int32_t first_arrival);
  void tell(int32_t job, Episode episode);

  const Workload& workload_;
  const Site& site_;
  const Policy& policy_;
  const Questions& questions_;
  Outcome outcome_;
  Time origin_;
  Time now_;
  Zones zones_;
  Directory directory_;
  ShareTree shares_;
  Roster roster_;
  WaitQueue queue_;
  std::unique_ptr<Machine> machine_;
  Faults faults_;

  std::vector<Pending> pending_;
  std::vector<Run> runs_;
  std::vector<int32_t> spare_runs_;
  std::priority_queue<std::pair<Time, int32_t>, std::vector<std::pair<Time, int32_t>>, std::greater<>> ends_;
  std::set<Victim> victims_;
  std::vector<Plan> plans_;
  std::vector<Demand> demands_;
  std::vector<Fit> fits_;
  uint64_t version_ = 1;  // of all that Fit::longest depends on

  int32_t arrived_ = 0;
  int64_t unsettled_ = 0;
  int64_t waiting_jobs_ = 0;
  int64_t running_jobs_ = 0;
  int32_t down_devices_ = 0;
  int32_t preemptible_devices_ = 0;
  int32_t blocked_ = -1;  // the job that is next in line and cannot start
  Time freed_until_ = 0;  // plans may be able to move to a start before this
  Pieces freed_;          // and only onto one of these, unless that is kNever
  bool is_fragmented_ = false;
  bool is_gathering_ = false;  // as the last pass left it
  Time wake_ = kNever;
  Time preempt_again_ = 0;  // the latest of any kind
  Time last_start_ = 0;
  Time next_refresh_ = 0;
  Time reserve_changes_ = 0;  // when the gathering job must let go, or else when one may gather again

  Pieces pieces_;
  std::vector<int32_t> chosen_;
};

}  // namespace keel::sim
