// Finds when, and on which nodes, a job can start. It is told of each change to the nodes' profiles.
#pragma once

#include "simulate/schedule/machine.h"

namespace keel::sim {

class NodePlanner {
 public:
  NodePlanner(const std::vector<AvailabilityProfile>& profiles, const Zones& zones, const Site& site);

  void occupied(const Allocation& allocation, Time until, int sign);
  void held(const Hold& hold, int sign);
  // A hash of the node's profile, so that the neighbours in a wide job are judged once.
  uint64_t state(int32_t node) const { return nodes_[node].state; }

  // As Machine::plan. The odd node of a shape is planned as wide as the others.
  Hold plan(const Request& request, Time now, Time give_up);

 private:
  static constexpr int32_t kBlock = 16;

  struct Node {
    uint64_t state = 0;
    uint64_t holds = 0;  // a hash of them alone
    int32_t partial_holds = 0;
  };
  // AvailabilityProfile::ready for one width.
  struct Ready {
    std::vector<Time> of_node;
    std::vector<Time> of_block;  // no later than any of its nodes
  };
  // Neighbours that can start a job at the same time.
  struct Start {
    Time time;
    int32_t first;
    int32_t nodes;
    int32_t zone;
  };
  // On nodes that have these holds, all of them whole, no start lies in [from, start).
  struct Gap {
    uint64_t holds = 0;
    Time from = 0;
    Time start = 0;
  };

  Ready& ready(int32_t width);
  Time earliest(int32_t node, int32_t zone, const Request& request, Time from, Time give_up);
  bool find_starts(const Request& request, Time from, Time give_up);
  void keep_earliest(int32_t count);

  const std::vector<AvailabilityProfile>& profiles_;
  const Zones& zones_;
  int32_t width_;
  std::vector<Node> nodes_;
  std::vector<Ready> ready_;  // by width, for those that were planned
  std::vector<int32_t> planned_widths_;
  std::vector<Start> starts_;
  Gap gap_;
};

}  // namespace keel::sim
