#include "cluster/supervise/worker_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/system.h"

namespace keel {
namespace {

[[noreturn]] void become_worker(const Path& program, int socket, pid_t parent) {
  // Signals are for the supervisor, which has the worker save before it ends.
  setsid();
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) std::signal(number, SIG_IGN);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() == parent && dup2(socket, kWorkerDescriptor) >= 0 &&
      fcntl(kWorkerDescriptor, F_SETFD, 0) == 0) {
    dup2(STDERR_FILENO, STDOUT_FILENO);
    execl(program.c_str(), program.c_str(), nullptr);
  }
  _exit(kExitFailure);
}

std::string describe_end(int status) {
  if (!WIFSIGNALED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
  if (WTERMSIG(status) == SIGKILL) return "was killed, by someone or by the system for lack of memory";
  return fmt::format("ended with signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
}

}  // namespace

WorkerProcess::WorkerProcess() {
  const Path program = program_folder() / "keel-worker";
  if (access(program.c_str(), X_OK) != 0) {
    fail("{} is missing, so this Keel cannot run models; build it with LibTorch (./run build)", program);
  }
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail_system("cannot connect to a worker");
  channel_ = Channel(Descriptor(ends[0]));
  const Descriptor theirs(ends[1]);
  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ < 0) fail_system("cannot start {}", program);
  if (pid_ == 0) become_worker(program, theirs.get(), parent);
}

WorkerProcess::~WorkerProcess() {
  if (pid_ < 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

Json WorkerProcess::ask(const char* request, Json arguments) {
  arguments["request"] = request;
  std::optional<Json> answer = channel_.send(arguments) ? channel_.receive() : std::nullopt;
  if (!answer) {
    int status = 0;
    if (pid_ > 0) waitpid(std::exchange(pid_, -1), &status, 0);
    throw WorkerLost("the worker " + describe_end(status));
  }
  if (answer->contains("error")) {
    const std::string message = answer->at("error");
    if (answer->at("status") == kExitBadInput) throw InputError(message);
    throw std::runtime_error(message);
  }
  return std::move(*answer);
}

}  // namespace keel
