// What starts `keel rank` for each rank: Open MPI's mpirun, or where MPI is not needed, srun, blaunch or ssh.
#pragma once

#include <list>

#include "base/subprocess.h"
#include "layout/hosts.h"
#include "supervise/launch/rendezvous.h"

namespace keel {

// Empty in a build without MPI.
std::string mpirun_program();

class Launcher {
 public:
  // With no `hosts`, all ranks run here. `threads` is what each asks for, or 0 for its share of its host.
  Launcher(int64_t ranks, const std::vector<Host>& hosts, int64_t threads, const Rendezvous& rendezvous);
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  // The ranks' connections must be closed first, which ends them.
  ~Launcher();

  // How it ended, if it has.
  std::optional<std::string> end();
  // The end of what it and the ranks have printed.
  std::string output() const { return read_end(output_, 3000); }

 private:
  void start_mpirun(int64_t ranks, const std::vector<Host>& hosts, std::vector<std::string> rank_command);
  void start_on_hosts(const std::vector<Host>& hosts, std::vector<std::string> rank_command);
  void start(const std::vector<std::string>& command, const std::function<void()>& prepare = [] {});

  std::string name_;
  std::string secret_;
  bool is_local_;
  Descriptor output_ = memory_file();
  Path scratch_;
  std::list<ChildProcess> processes_;
};

}  // namespace keel
