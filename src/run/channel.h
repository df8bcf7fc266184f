// Messages between Keel's processes, over a stream socket.
#pragma once

#include <optional>
#include <string>

#include "base/file.h"
#include "run/packet.h"

namespace keel {

// Where a child process finds its end of the connection.
inline constexpr int kChannelDescriptor = 3;

// One thread may send while another receives.
class Channel {
 public:
  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}
  // Two that are connected to each other.
  static std::pair<Channel, Channel> pair();

  // False if the other side is gone.
  bool send(const Packet& packet);
  // Waits for a packet. Empty if the other side is gone.
  std::optional<Packet> receive();

  // For those who must not wait, since a peer may freeze within a packet. read_some reads some of what has
  // come, and is false if the other side is gone; next gives a packet once it is whole.
  bool read_some(bool wait = false);
  std::optional<Packet> next();

  int descriptor() const { return socket_.get(); }

 private:
  Descriptor socket_;
  std::string unread_;
};

}  // namespace keel
