// Messages between a supervisor and a worker over a stream socket: a length, then CBOR, which unlike JSON
// text carries NaN and file names that are not UTF-8.
#pragma once

#include <optional>

#include "core/base/file.h"
#include "core/base/json_fwd.h"

namespace keel {

// Where a worker finds its end of the connection.
inline constexpr int kWorkerDescriptor = 3;

class Channel {
 public:
  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}

  // False if the other side is gone.
  bool send(const Json& message);
  // Waits for a message. Empty if the other side is gone.
  std::optional<Json> receive();

  int descriptor() const { return socket_.get(); }

 private:
  bool read_exactly(void* out, size_t bytes);

  Descriptor socket_;
};

}  // namespace keel
