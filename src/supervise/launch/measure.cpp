#include "supervise/launch/measure.h"

#include <algorithm>

#include "base/json.h"

namespace keel {
namespace {

std::vector<double> seconds_in(const std::vector<Json>& answers) {
  std::vector<double> seconds;
  seconds.reserve(answers.size());
  for (const Json& answer : answers) seconds.push_back(answer.at("seconds"));
  return seconds;
}

}  // namespace

Measurer::Measurer(int64_t ranks, const std::vector<Host>& hosts, const DeviceRequest& device)
    : workers_(ranks, hosts, device.threads) {
  workers_.open_devices(device);
}

void Measurer::join() {
  if (!std::exchange(has_joined_, true)) workers_.join({.data = std::ssize(workers_.facts())});
}

std::vector<double> Measurer::time_linear(int64_t tokens, int64_t inputs, int64_t outputs) {
  return seconds_in(workers_.ask("time", {{"what", "linear"}, {"sizes", {tokens, inputs, outputs}}}));
}

std::vector<double> Measurer::time_copy(int64_t bytes) {
  return seconds_in(workers_.ask("time", {{"what", "copy"}, {"sizes", Json::array({bytes})}}));
}

double Measurer::time_collective(const std::string& kind, int64_t bytes) {
  join();
  return std::ranges::max(
      seconds_in(workers_.ask("time", {{"what", kind}, {"sizes", Json::array({bytes})}})));
}

std::vector<double> Measurer::time_exchange(const std::vector<int64_t>& partners, int64_t bytes) {
  join();
  return seconds_in(workers_.ask_each("time", [&](int64_t rank) {
    return Json{{"what", "exchange"}, {"sizes", Json::array({bytes})}, {"partner", partners.at(rank)}};
  }));
}

}  // namespace keel
