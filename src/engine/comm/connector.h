// Which library carries a rank's collectives.
#pragma once

#include "engine/comm/group.h"
#include "run/protocol.h"

namespace keel {

// Where ranks leave each other the addresses that a library needs: with the supervisor, as a server of c10d's
// own would admit anyone.
class AddressBook {
 public:
  virtual ~AddressBook() = default;
  virtual void publish(const PublishAddress& entry) = 0;
  // Waits until it is there.
  virtual std::vector<uint8_t> look_up(const std::string& key) = 0;
};

// `choice` is train.collectives.
Collectives choose_collectives(const std::string& choice, at::Device place);
// "NCCL, Gloo": what this build has.
std::string built_collectives();

std::unique_ptr<Connector> make_connector(const Collectives& collectives, const OpenDevice& opened,
                                          const JoinGroups& request, at::Device place, AddressBook& book);

}  // namespace keel
