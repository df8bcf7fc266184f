// keel-worker: one rank. keel starts it with a connection on kChannelDescriptor.
#include <ATen/DeviceAccelerator.h>
#include <sys/stat.h>
#include <torch/headeronly/version.h>
#include <unistd.h>

#include "base/console.h"
#include "base/error.h"
#include "engine/comm/connector.h"
#include "engine/comm/transport.h"
#include "engine/device/openmp.h"
#include "engine/kernels/kernels.h"
#include "engine/worker/worker.h"
#include "run/heartbeat.h"

namespace keel {
namespace {

int print_version() {
  // What LibTorch was built for, whether or not this machine has one.
  const std::optional<c10::DeviceType> accelerator = at::getAccelerator();
  fmt::print("LibTorch: {}\nAccelerator: {}\nMPI: {}\nCollectives: {}\nCPU kernels: {}", TORCH_VERSION,
             accelerator ? c10::DeviceTypeName(*accelerator, true) : "none", transport_version(),
             built_collectives(), fused_cpu_kernels()->name());
  return 0;
}

// c10d's watchdog reports NCCL's errors by throwing in its own thread. That is an error with a message, and
// often a peer's fault, so it must not look like this rank's crash.
[[noreturn]] void report_uncaught() {
  try {
    if (const std::exception_ptr uncaught = std::current_exception()) std::rethrow_exception(uncaught);
  } catch (const std::exception& error) {
    print_note(error.what());
    exit_with_error(error.what());
  }
  std::abort();
}

int serve() {
  struct stat connection{};
  if (fstat(kChannelDescriptor, &connection) != 0 || !S_ISSOCK(connection.st_mode)) {
    print_note("keel-worker is started by keel; see keel --help");
    return kExitBadInput;
  }
  start_heartbeat();
  std::set_terminate(report_uncaught);
  serve_supervisor(Channel(Descriptor(kChannelDescriptor)));
}

}  // namespace
}  // namespace keel

int main(int argc, char** argv) {
  try {
    keel::remove_openmp_registration();
    if (argc == 2 && argv[1] == std::string_view("--version")) return keel::print_version();
    return keel::serve();
  } catch (const std::exception& error) {
    keel::print_note(error.what());
    return keel::kExitFailure;
  }
}
