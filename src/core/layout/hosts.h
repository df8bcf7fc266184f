// The machines that a run's ranks are put on.
#pragma once

#include <string>
#include <vector>

#include "core/layout/mesh.h"

namespace keel {

struct Host {
  std::string name;
  int64_t ranks = 0;  // the most that it takes; 0 if that is not stated

  bool operator==(const Host&) const = default;
};

// "node7" is "node7.site.org".
bool is_same_host(const std::string& a, const std::string& b);

// Its text, with no byte-order mark and with line feeds.
std::string read_host_file(const Path& file);
// `given` is a file, or a list with commas. An entry is NAME, NAME:RANKS or NAME slots=RANKS; a name that is
// repeated stands for a rank each time, as in the files that schedulers write.
std::vector<Host> read_hosts(const std::string& given);

// How many ranks each host runs, in whole tensor groups: filling the hosts in turn, or evenly if none states
// a limit. Hosts that are not needed are left out.
std::vector<Host> place_ranks(const std::vector<Host>& hosts, const Mesh& mesh);

}  // namespace keel
