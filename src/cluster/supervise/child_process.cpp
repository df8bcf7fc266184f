#include "cluster/supervise/child_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "core/base/error.h"
#include "core/base/system.h"
#include "core/base/units.h"
#include "core/run/channel.h"

namespace keel {
namespace {

std::string describe_end(int status) {
  if (!WIFSIGNALED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
  if (WTERMSIG(status) == SIGKILL) return "was killed, by someone or by the system for lack of memory";
  return fmt::format("ended with signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
}

}  // namespace

ChildProcess::ChildProcess(const std::vector<std::string>& command, const std::function<void()>& prepare)
    : pid_(fork()) {
  if (pid_ < 0) fail_system("cannot start {}", command.front());
  if (pid_ > 0) return;
  setsid();
  prepare();
  std::vector<char*> words;
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  execvp(words.front(), words.data());
  perror(words.front());
  _exit(kExitFailure);
}

ChildProcess::~ChildProcess() {
  if (end_) return;
  // It may not have made its own group yet.
  for (const pid_t target : {-pid_, pid_}) kill(target, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::optional<std::string> ChildProcess::await_end(double seconds) {
  for (const Stopwatch waiting; !end_; std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
    int status = 0;
    if (waitpid(pid_, &status, WNOHANG) != 0) end_ = describe_end(status);
    if (waiting.seconds() >= seconds) break;
  }
  return end_;
}

std::unique_ptr<ChildProcess> start_worker(const Descriptor& socket) {
  const Path program = program_folder() / "keel-worker";
  if (access(program.c_str(), X_OK) != 0) {
    fail("{} is missing, so this Keel cannot run models; build it with LibTorch (./run build)", program);
  }
  return std::make_unique<ChildProcess>(std::vector{program.native()}, [&, parent = getpid()] {
    // Signals are for the supervisor, which has the worker save before it ends.
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) std::signal(number, SIG_IGN);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent || dup2(socket.get(), kWorkerDescriptor) < 0) _exit(kExitFailure);
    fcntl(kWorkerDescriptor, F_SETFD, 0);
    dup2(STDERR_FILENO, STDOUT_FILENO);
  });
}

}  // namespace keel
