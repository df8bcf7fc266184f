#include "core/run/channel.h"

#include <sys/socket.h>

#include <cerrno>
#include <cstring>

#include "core/base/json.h"

namespace keel {

bool Channel::send(const Json& message) {
  std::string bytes(sizeof(uint32_t), '\0');
  Json::to_cbor(message, bytes);
  const auto length = static_cast<uint32_t>(bytes.size() - sizeof(uint32_t));
  std::memcpy(bytes.data(), &length, sizeof length);
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t count = ::send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) rest.remove_prefix(count);
  }
  return true;
}

bool Channel::read_exactly(void* out, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = recv(socket_.get(), static_cast<char*>(out) + done, bytes - done, 0);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    if (count > 0) done += count;
  }
  return true;
}

std::optional<Json> Channel::receive() {
  uint32_t length = 0;
  if (!read_exactly(&length, sizeof length)) return {};
  std::string bytes(length, '\0');
  if (!read_exactly(bytes.data(), length)) return {};
  return Json::from_cbor(bytes);
}

}  // namespace keel
