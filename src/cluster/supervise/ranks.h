// The workers that a supervisor has started. They end when this object or this process does.
#pragma once

#include <functional>
#include <optional>
#include <stdexcept>

#include "cluster/supervise/launcher.h"
#include "core/run/channel.h"

namespace keel {

struct RankFacts {
  std::string host;
  int64_t pid = 0;
  int64_t local_rank = 0;  // among its host's
  int64_t threads = 1;
  bool is_bound = true;      // false if its threads share processors with other ranks'
  int64_t memory_bytes = 0;  // available on its host
};

// A rank failed, or its process ended unasked.
class RankFailure : public std::runtime_error {
 public:
  RankFailure(const std::string& message, int64_t failed_rank, bool crashed)
      : std::runtime_error(message), rank(failed_rank), is_crash(crashed) {}

  int64_t rank;
  bool is_crash;
};

class Ranks {
 public:
  // One rank with no `hosts` is a plain child process, and needs no MPI. `threads` is 0 for each rank's share of its host.
  Ranks(int64_t count, const std::vector<Host>& hosts, int64_t threads);

  const std::vector<RankFacts>& facts() const { return facts_; }
  // Sends each rank its arguments, and waits for all answers. The first error or death is thrown at once, since the other
  // ranks may be waiting for that one.
  std::vector<Json> ask(const char* request, const std::function<Json(int64_t)>& arguments);

 private:
  void start_alone(int64_t threads);
  void launch(int64_t count, const std::vector<Host>& hosts, int64_t threads);
  Json receive(int64_t rank);

  std::unique_ptr<ChildProcess> only_worker_;
  std::optional<Launcher> launcher_;
  std::vector<Channel> channels_;
  std::vector<RankFacts> facts_;
};

}  // namespace keel
