// Messages between Keel's processes over a stream socket: a length, then CBOR, which unlike JSON text carries
// NaN and file names that are not UTF-8.
#pragma once

#include <optional>
#include <string>

#include "base/file.h"
#include "base/json_fwd.h"

namespace keel {

// Where a child process finds its end of the connection.
inline constexpr int kChannelDescriptor = 3;

class Channel {
 public:
  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}
  // Two that are connected to each other.
  static std::pair<Channel, Channel> pair();

  // For a message that goes to many.
  static std::string encode(const Json& message);
  // False if the other side is gone.
  bool send_encoded(std::string_view bytes);
  bool send(const Json& message) { return send_encoded(encode(message)); }
  // Waits for a message. Empty if the other side is gone.
  std::optional<Json> receive();

  // For those who must not wait, since a peer may freeze within a message. take_in reads some of what has
  // come, and is false if the other side is gone; next gives a message once it is whole.
  bool take_in(bool wait = false);
  std::optional<Json> next();

  int descriptor() const { return socket_.get(); }

 private:
  Descriptor socket_;
  std::string unread_;
};

}  // namespace keel
