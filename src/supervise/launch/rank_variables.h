// The settings of NCCL and of the devices' libraries, which every rank needs and no launcher reliably carries
// to other hosts. They travel over each rank's connection, and so appear on no command line.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace keel {

struct RankEnvironment {
  struct Variable {
    std::string name, value;
  };
  std::vector<Variable> variables;
  mode_t umask = 0;
};

// In the supervisor.
RankEnvironment environment_for_ranks();
// In a rank, before its worker starts.
void adopt_environment(const RankEnvironment& given);

}  // namespace keel
