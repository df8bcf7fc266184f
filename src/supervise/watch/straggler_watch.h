// Finds a rank that computes more slowly than its peers. Step times cannot, since all ranks wait for it.
#pragma once

#include <optional>

#include "layout/mesh.h"
#include "run/results.h"
#include "supervise/launch/failure.h"

namespace keel {

class StragglerWatch {
 public:
  // A rank is slow from `ratio` times its peers' time on.
  StragglerWatch(const Mesh& mesh, int64_t global_batch, double ratio);

  // Names a rank once, when it has been slow for some steps and seconds in a row. The message lacks its
  // subject.
  std::optional<Failure> add(const std::vector<RankResult>& ranks);

 private:
  struct Rank {
    int64_t sequences = 0;
    double fastest_seconds = INFINITY;
    int64_t slow_steps = 0;
    double slow_seconds = 0;
    bool is_named = false;
  };

  int64_t peers_;  // ranks of one stage; with none but itself, each is held to its own best and then to all
  double ratio_;
  std::vector<Rank> ranks_;
};

}  // namespace keel
