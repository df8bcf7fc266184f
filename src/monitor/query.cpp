#include "monitor/query.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "base/error.h"
#include "base/signals.h"
#include "base/subprocess.h"
#include "base/units.h"
#include "monitor/words.h"

namespace keel::observe {
namespace {

constexpr size_t kMostComplaintBytes = 1000;
constexpr int kLookMilliseconds = 50;

struct Pipe {
  Pipe() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_system("cannot make a pipe");
    reading = Descriptor(ends[0]);
    writing = Descriptor(ends[1]);
  }

  Descriptor reading;
  Descriptor writing;
};

// People keep their own formats and filters in these.
std::vector<std::string> preferences() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    for (const char* prefix : {"SQUEUE_", "SINFO_", "SCONTROL_", "SLURM_JSON=", "SLURM_YAML=", "LSB_BJOBS_",
                               "LSB_BHOSTS_", "LSB_BQUEUES_"}) {
      if (text.starts_with(prefix)) names.emplace_back(text.substr(0, text.find('=')));
    }
  }
  return names;
}

bool run(const Query& query, const Sink& sink, double seconds) {
  const std::vector<std::string> unwanted = preferences();
  const Descriptor input = memory_file();
  Pipe output;
  Pipe errors;
  ChildProcess child(query.words, [&] {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    hand_down(input.get(), STDIN_FILENO);
    hand_down(output.writing.get(), STDOUT_FILENO);
    hand_down(errors.writing.get(), STDERR_FILENO);
    for (const std::string& name : unwanted) unsetenv(name.c_str());
    setenv("LC_ALL", "C", 1);
    for (const auto& [name, value] : query.variables) setenv(name.c_str(), value.c_str(), 1);
  });
  output.writing = Descriptor();
  errors.writing = Descriptor();

  std::string complaint;
  const Stopwatch running;
  const auto check_time = [&] {
    throw_if_stop_requested();
    if (running.seconds() <= seconds) return;
    fail("{} did not end within {}, and was killed; if it is only slow, raise --timeout{}{}",
         query.words.front(), format_seconds(seconds),
         complaint.empty() ? "" : ". It said: ", complaint.substr(0, complaint.find('\n')));
  };
  std::string buffer(1 << 16, '\0');
  std::array<pollfd, 2> open = {{{output.reading.get(), POLLIN, 0}, {errors.reading.get(), POLLIN, 0}}};
  for (; open[0].fd >= 0 || open[1].fd >= 0; check_time()) {
    if (poll(open.data(), open.size(), kLookMilliseconds) <= 0) continue;
    for (pollfd& end : open) {
      if (end.revents == 0) continue;
      const ssize_t count = read(end.fd, buffer.data(), buffer.size());
      if (count < 0) fail_system("cannot read from {}", query.words.front());
      if (count == 0) {
        end.fd = -1;
      } else if (end.fd == output.reading.get()) {
        sink({buffer.data(), static_cast<size_t>(count)});
      } else if (complaint.size() < kMostComplaintBytes) {
        complaint.append(buffer, 0, std::min<size_t>(count, kMostComplaintBytes));
      }
    }
  }
  std::optional<std::string> end;
  while (!(end = child.await_end(kLookMilliseconds / 1000.0))) check_time();
  if (says_empty(query, complaint)) return false;
  if (!child.has_succeeded())
    fail("{} {}{}{}", query.words.front(), *end, complaint.empty() ? "" : ": ", trimmed(complaint));
  return true;
}

}  // namespace

bool says_empty(const Query& query, std::string_view text) {
  return std::ranges::any_of(query.means_empty,
                             [&](std::string_view phrase) { return contains(lower_case(text), phrase); });
}

Ask ask_commands(double seconds) {
  return [seconds](const Query& query, const Sink& sink) { return run(query, sink, seconds); };
}

void for_each_record(const Ask& ask, const Query& query, std::string_view terminator, const Sink& each) {
  std::string held;
  ask(query, [&](std::string_view piece) {
    size_t from = held.size() - std::min(held.size(), terminator.size() - 1);
    held += piece;
    size_t start = 0;
    for (size_t end = 0; (end = held.find(terminator, from)) != std::string::npos;) {
      each(std::string_view(held).substr(start, end - start));
      from = start = end + terminator.size();
    }
    held.erase(0, start);
    if (held.size() > kMostRecordBytes)
      fail("{} printed a record of over {}", query.words.front(), format_bytes(kMostRecordBytes));
  });
  if (!trimmed(held).empty()) each(held);
}

}  // namespace keel::observe
