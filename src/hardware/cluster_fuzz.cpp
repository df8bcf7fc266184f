// A cluster file. It must be refused, or give a node that has devices.
#include "base/error.h"
#include "hardware/cluster.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  const keel::Cluster cluster = keel::parse_cluster(std::string(data, data + size), "cluster.toml");
  if (cluster.devices_per_node < 1 || cluster.devices() < 0) keel::fail("the counts are out of range");
  return 0;
} catch (const keel::InputError&) {
  return 0;
}
