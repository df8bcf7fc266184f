// Open MPI's mpirun, starting `keel rank` for each rank.
#pragma once

#include <optional>

#include "cluster/supervise/child_process.h"
#include "cluster/supervise/rendezvous.h"
#include "core/layout/hosts.h"

namespace keel {

class Launcher {
 public:
  // With no `hosts`, all ranks run here. `threads` is what each asks for, or 0 for its share of its host.
  Launcher(int64_t ranks, const std::vector<Host>& hosts, int64_t threads, const Rendezvous& rendezvous);
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  // The ranks' connections must be closed first, which ends them.
  ~Launcher();

  // Fails if mpirun has ended.
  void check();
  // The end of what it and the ranks have printed, with a line end before it.
  std::string output() const;

 private:
  Descriptor output_;
  Path scratch_;
  std::optional<ChildProcess> process_;
};

}  // namespace keel
