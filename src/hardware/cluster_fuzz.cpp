// A cluster file. It must be refused, or give a node that has devices.
#include "base/error.h"
#include "hardware/cluster.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  keel::Cluster cluster;
  try {
    cluster = keel::parse_cluster(std::string(data, data + size), "cluster.toml");
  } catch (const keel::InputError&) {
    return 0;
  }
  if (cluster.devices_per_node < 1 || cluster.devices() < 0) keel::fail("the counts are out of range");
  return 0;
}
