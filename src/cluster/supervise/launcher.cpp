#include "cluster/supervise/launcher.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>

#include "core/base/error.h"
#include "core/base/system.h"

namespace keel {
namespace {

// A shell around mpirun removes the scratch folder, $0, so that it goes even if the supervisor was killed.
constexpr const char* kWrapper = R"(trap : TERM; "$@"; status=$?; rm -rf "$0"; exit $status)";

std::string mpirun_program() {
#ifdef KEEL_MPIRUN
  // The name of the link, not its target, tells Open MPI how to behave.
  return environment("KEEL_MPIRUN").value_or(Path(KEEL_MPIRUN).replace_filename("mpirun"));
#else
  refuse(
      "this Keel was built without MPI, so it trains in one process; use degrees of 1 in [parallel], or "
      "build it with MPI");
#endif
}

// Shared memory lies here too, so that removing the folder leaves nothing, however the ranks ended.
Path make_scratch() {
  const Path parent = access("/dev/shm", W_OK) == 0 ? "/dev/shm" : fs::temp_directory_path();
  std::string pattern = parent / "keel-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) fail_system("cannot create a folder in {}", parent);
  return pattern;
}

}  // namespace

Launcher::Launcher(int64_t ranks, const std::vector<Host>& hosts, int64_t threads,
                   const Rendezvous& rendezvous)
    : output_(memfd_create("mpirun", MFD_CLOEXEC)) {
  if (!output_) fail_system("cannot keep mpirun's output");
  // Each rank binds itself, to as many processors as it has threads.
  std::vector<std::string> command = {mpirun_program(),     "-n",   std::to_string(ranks),
                                      "--bind-to",          "none", "--map-by",
                                      "slot:oversubscribe", "-x",   kSecretVariable};
  if (geteuid() == 0) command.emplace_back("--allow-run-as-root");
  std::vector<std::string> places;
  for (const Host& host : hosts) places.push_back(fmt::format("{}:{}", host.name, host.ranks));
  if (!hosts.empty()) command.insert(command.end(), {"--host", fmt::to_string(fmt::join(places, ","))});
  command.insert(command.end(),
                 {program_folder() / "keel", "rank", rendezvous.whereabouts(), std::to_string(threads)});

  scratch_ = make_scratch();
  command.insert(command.begin(), {"/bin/sh", "-c", kWrapper, scratch_});
  process_.emplace(command, [&] {
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(output_.get(), STDOUT_FILENO);
    dup2(STDOUT_FILENO, STDERR_FILENO);
    setenv(kSecretVariable, rendezvous.secret().c_str(), 1);
    // Ranks end when their supervisor hangs up, without MPI's farewell, which could wait for a dead peer.
    setenv("PRTE_MCA_prte_allowed_exit_without_sync", "1", 0);
    setenv("OMPI_MCA_mpi_yield_when_idle", "0", 0);
    if (!hosts.empty()) return;
    // One machine needs no network, and probing for one takes seconds.
    setenv("OMPI_MCA_pml", "ob1", 0);
    setenv("OMPI_MCA_btl", "self,sm", 0);
    setenv("OMPI_MCA_btl_sm_backing_directory", scratch_.c_str(), 0);
    setenv("PRTE_MCA_ras", "^slurm,lsf,pbs,gridengine", 0);
    setenv("TMPDIR", scratch_.c_str(), 1);
  });
}

Launcher::~Launcher() {
  if (!process_->await_end(3)) kill(-process_->pid(), SIGTERM);
  process_->await_end(5);
  process_.reset();
  std::error_code ignored;
  fs::remove_all(scratch_, ignored);
}

void Launcher::check() {
  if (const std::optional<std::string> end = process_->await_end(0))
    fail("mpirun {} before all ranks had started{}", *end, output());
}

std::string Launcher::output() const {
  constexpr int64_t kShownBytes = 3000;
  const int64_t size = lseek(output_.get(), 0, SEEK_END);
  std::string text(kShownBytes, '\0');
  text.resize(std::max<ssize_t>(
      pread(output_.get(), text.data(), text.size(), std::max<int64_t>(size - kShownBytes, 0)), 0));
  return text.empty() ? text : "\n" + text;
}

}  // namespace keel
