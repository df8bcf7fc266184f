// keel-worker: one rank. keel starts it with a connection on kChannelDescriptor.
#include <ATen/DeviceAccelerator.h>
#include <sys/stat.h>
#include <torch/headeronly/version.h>
#include <unistd.h>

#include "base/console.h"
#include "base/error.h"
#include "base/json.h"
#include "engine/comm/transport.h"
#include "engine/kernels/kernels.h"
#include "engine/worker/worker.h"
#include "run/channel.h"
#include "run/vitals.h"

namespace keel {
namespace {

Json answer_or_explain(Worker& worker, const Json& request) {
  try {
    return worker.answer(request);
  } catch (const std::bad_alloc&) {
    return {{"error", "out of memory"}, {"status", kExitFailure}};
  } catch (const c10::Error& error) {
    print_note(error.what());
    return {{"error", error.what_without_backtrace()}, {"status", kExitFailure}};
  } catch (const std::exception& error) {
    return {{"error", error.what()}, {"status", exit_status(error)}};
  }
}

int print_version() {
  // What LibTorch was built for, whether or not this machine has one.
  const std::optional<c10::DeviceType> accelerator = at::getAccelerator();
  fmt::print("LibTorch: {}\nAccelerator: {}\nMPI: {}\nCPU kernels: {}", TORCH_VERSION,
             accelerator ? c10::DeviceTypeName(*accelerator, true) : "none", transport_version(),
             fused_cpu_kernels()->name());
  return 0;
}

int serve() {
  struct stat connection{};
  if (fstat(kChannelDescriptor, &connection) != 0 || !S_ISSOCK(connection.st_mode)) {
    print_note("keel-worker is started by keel; see keel --help");
    return kExitBadInput;
  }
  Channel supervisor{Descriptor(kChannelDescriptor)};
  share_vitals();
  const auto next_request = [&] {
    const Waiting waiting;
    return supervisor.receive();
  };
  Worker worker;
  std::optional<Json> request = next_request();
  while (request && supervisor.send(answer_or_explain(worker, *request))) request = next_request();
  // Calls to peers may be outstanding, so nothing is unwound.
  _exit(0);
}

}  // namespace
}  // namespace keel

int main(int argc, char** argv) {
  try {
    if (argc == 2 && argv[1] == std::string_view("--version")) return keel::print_version();
    return keel::serve();
  } catch (const std::exception& error) {
    keel::print_note(error.what());
    return keel::kExitFailure;
  }
}
