#include "base/subprocess.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "base/error.h"
#include "base/units.h"

namespace keel {
namespace {

std::string describe_end(int status) {
  if (!WIFSIGNALED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
  if (WTERMSIG(status) == SIGKILL) return "was killed";
  return fmt::format("ended with signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
}

}  // namespace

ChildProcess::ChildProcess(const std::vector<std::string>& command, const std::function<void()>& prepare)
    : pid_(fork()) {
  if (pid_ < 0) fail_system("cannot start {}", command.front());
  if (pid_ > 0) return;
  setsid();
  std::signal(SIGPIPE, SIG_DFL);
  prepare();
  std::vector<char*> words;
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  execvp(words.front(), words.data());
  perror(words.front());
  _exit(kExitFailure);
}

ChildProcess::~ChildProcess() {
  if (status_) return;
  // It may not have made its own group yet.
  for (const pid_t target : {-pid_, pid_}) kill(target, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::optional<std::string> ChildProcess::await_end(double seconds) {
  for (const Stopwatch waiting; !status_; std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
    if (int status = 0; waitpid(pid_, &status, WNOHANG) != 0) status_ = status;
    if (waiting.seconds() >= seconds) break;
  }
  return status_ ? std::optional(describe_end(*status_)) : std::nullopt;
}

Descriptor memory_file(std::string_view content) {
  Descriptor file(memfd_create("keel", MFD_CLOEXEC));
  if (!file) fail_system("cannot make a file in memory");
  write_all(file.get(), content, "a file in memory");
  lseek(file.get(), 0, SEEK_SET);
  return file;
}

std::string read_end(const Descriptor& file, int64_t bytes) {
  const int64_t size = std::max<int64_t>(lseek(file.get(), 0, SEEK_END), 0);
  std::string text(std::min(size, bytes), '\0');
  text.resize(std::max<ssize_t>(pread(file.get(), text.data(), text.size(), size - std::ssize(text)), 0));
  return text;
}

void hand_down(int from, int to) {
  if (dup2(from, to) < 0 || fcntl(to, F_SETFD, 0) != 0) _exit(kExitFailure);
}

void block_stop_signals() {
  sigset_t deaf{};
  sigemptyset(&deaf);
  for (const int number : {SIGINT, SIGTERM, SIGUSR1, SIGUSR2}) {
    // A program may set handlers of its own, and a shell may clear the mask; few do both.
    sigaddset(&deaf, number);
    std::signal(number, SIG_IGN);
  }
  sigprocmask(SIG_BLOCK, &deaf, nullptr);
}

CommandResult run_command(const std::vector<std::string>& command, double seconds, std::string_view input,
                          const Path& folder, const std::function<void()>& prepare) {
  const Descriptor given = memory_file(input);
  const Descriptor output = memory_file();
  const Descriptor errors = memory_file();
  ChildProcess child(command, [&] {
    hand_down(given.get(), STDIN_FILENO);
    hand_down(output.get(), STDOUT_FILENO);
    hand_down(errors.get(), STDERR_FILENO);
    block_stop_signals();
    if (chdir(folder.c_str()) != 0) _exit(kExitFailure);
    prepare();
  });
  const std::string end = child.await_end(seconds).value_or("did not end within " + format_seconds(seconds));
  std::string said = read_end(errors, 2000);
  said.erase(said.find_last_not_of('\n') + 1);
  return {child.has_succeeded(), read_end(output, 64 << 20),
          fmt::format("{} {}{}{}", command.front(), end, said.empty() ? "" : ": ", said)};
}

}  // namespace keel
