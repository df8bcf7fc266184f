#include "cluster/scheduler/scheduler.h"

#include <charconv>
#include <sstream>

#include "core/base/error.h"
#include "core/base/signals.h"
#include "core/base/subprocess.h"

namespace keel {
namespace {

constexpr int64_t kMostHosts = 1'000'000;

[[noreturn]] void refuse_list(const std::string& list) {
  refuse(R"(cannot read the list of hosts "{}", or it has over a million; name the hosts with --hosts)",
         list.substr(0, 200));
}

// "08-10,12". A range's numbers are as wide as its first.
std::vector<std::string> expand_numbers(const std::string& ranges, const std::string& list) {
  const auto number = [&](const std::string& digits) {
    uint32_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error != std::errc() || end != digits.data() + digits.size() || digits.size() > 10) refuse_list(list);
    return int64_t{value};
  };
  std::vector<std::string> numbers;
  std::istringstream stream(ranges);
  for (std::string range; std::getline(stream, range, ',');) {
    const std::string first = range.substr(0, range.find('-'));
    const int64_t last = number(range.substr(range.find('-') + 1));
    if (last < number(first) || last - number(first) + std::ssize(numbers) >= kMostHosts) refuse_list(list);
    for (int64_t i = number(first); i <= last; ++i) numbers.push_back(fmt::format("{:0{}}", i, first.size()));
  }
  if (numbers.empty()) refuse_list(list);
  return numbers;
}

}  // namespace

std::vector<std::string> expand_host_list(const std::string& list) {
  std::vector<std::string> hosts;
  std::vector<std::string> stems = {""};
  for (size_t i = 0; i <= list.size(); ++i) {
    if (i == list.size() || list[i] == ',') {
      if (!stems.front().empty()) hosts.insert(hosts.end(), stems.begin(), stems.end());
      stems = {""};
      continue;
    }
    std::vector<std::string> endings = {list.substr(i, 1)};
    if (list[i] == '[') {
      const size_t close = list.find(']', i);
      if (close == std::string::npos) refuse_list(list);
      endings = expand_numbers(list.substr(i + 1, close - i - 1), list);
      i = close;
    }
    if (std::ssize(hosts) + std::ssize(stems) * std::ssize(endings) > kMostHosts ||
        stems.front().size() > 255)
      refuse_list(list);
    for (const std::string& stem : std::exchange(stems, {})) {
      for (const std::string& ending : endings) stems.push_back(stem + ending);
    }
  }
  return hosts;
}

const Scheduler& scheduler_named(const std::string& name) { return name == lsf().name() ? lsf() : slurm(); }

const Scheduler* enclosing_scheduler() {
  for (const Scheduler* scheduler : {&slurm(), &lsf()}) {
    if (!scheduler->own_job().empty()) return scheduler;
  }
  return nullptr;
}

void stop_if_evicted() {
  const Scheduler* scheduler = enclosing_scheduler();
  if (scheduler != nullptr && scheduler->is_being_evicted()) request_stop(StopCause::kTerminated);
}

std::string first_word_of(const std::vector<std::string>& command) {
  const CommandResult result = run_command(command, kSchedulerSeconds);
  std::string word;
  if (result.ok) std::istringstream(result.output) >> word;
  return word;
}

}  // namespace keel
