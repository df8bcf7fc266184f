#include "run/channel.h"

#include <sys/socket.h>

#include <array>
#include <cstring>

#include "base/error.h"
#include "base/json.h"

namespace keel {

std::pair<Channel, Channel> Channel::pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail_system("cannot connect to a rank");
  return {Channel(Descriptor(ends[0])), Channel(Descriptor(ends[1]))};
}

std::string Channel::encode(const Json& message) {
  std::string bytes(sizeof(uint32_t), '\0');
  Json::to_cbor(message, bytes);
  const auto length = static_cast<uint32_t>(bytes.size() - sizeof(uint32_t));
  std::memcpy(bytes.data(), &length, sizeof length);
  return bytes;
}

bool Channel::send_encoded(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

bool Channel::take_in(bool wait) {
  thread_local std::array<char, 1 << 16> buffer;
  const ssize_t count = recv(socket_.get(), buffer.data(), buffer.size(), wait ? 0 : MSG_DONTWAIT);
  if (count > 0) unread_.append(buffer.data(), count);
  return count > 0 || (count < 0 && (errno == EINTR || errno == EAGAIN));
}

std::optional<Json> Channel::next() {
  uint32_t length = 0;
  if (unread_.size() < sizeof length) return {};
  std::memcpy(&length, unread_.data(), sizeof length);
  if (unread_.size() < sizeof length + length) return {};
  Json message = Json::from_cbor(std::string_view(unread_).substr(sizeof length, length));
  unread_.erase(0, sizeof length + length);
  return message;
}

std::optional<Json> Channel::receive() {
  std::optional<Json> message = next();
  while (!message && take_in(true)) message = next();
  return message;
}

}  // namespace keel
