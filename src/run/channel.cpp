#include "run/channel.h"

#include <sys/socket.h>

#include <array>

#include "base/error.h"

namespace keel {

void fail_unknown_packet() {
  fail("keel and keel-worker come from different builds; build or install them together");
}

std::pair<Channel, Channel> Channel::pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail_system("cannot connect to a rank");
  return {Channel(Descriptor(ends[0])), Channel(Descriptor(ends[1]))};
}

bool Channel::send(const Packet& packet) {
  std::string frame;
  wire::encode(packet, frame);
  for (std::string_view bytes = frame; !bytes.empty();) {
    const ssize_t count = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

bool Channel::read_some(bool wait) {
  thread_local std::array<char, 1 << 16> buffer;
  const ssize_t count = recv(socket_.get(), buffer.data(), buffer.size(), wait ? 0 : MSG_DONTWAIT);
  if (count > 0) unread_.append(buffer.data(), count);
  return count > 0 || (count < 0 && (errno == EINTR || errno == EAGAIN));
}

std::optional<Packet> Channel::next() {
  std::string_view in = unread_;
  if (in.size() < sizeof(uint64_t) + sizeof(size_t)) return {};
  const auto type = wire::decode<uint64_t>(in);
  const auto length = wire::decode<size_t>(in);
  if (in.size() < length) return {};
  Packet packet{type, std::string(wire::take_bytes(in, length))};
  unread_.erase(0, unread_.size() - in.size());
  return packet;
}

std::optional<Packet> Channel::receive() {
  std::optional<Packet> packet = next();
  while (!packet && read_some(true)) packet = next();
  return packet;
}

}  // namespace keel
