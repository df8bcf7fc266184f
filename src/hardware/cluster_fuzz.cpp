// A cluster file. It must be refused, or give a node that has devices.
#include "hardware/cluster.h"
#include "support/fuzzer.h"

void keel::fuzz(std::string_view input) {
  const Cluster cluster = parse_cluster(std::string(input), "cluster.toml");
  if (cluster.devices_per_node < 1 || cluster.devices() < 0) fail("the counts are out of range");
}
