#include "run/heartbeat.h"

#include <sys/mman.h>
#include <unistd.h>

#include <thread>

#include "base/error.h"
#include "base/subprocess.h"

namespace keel {
namespace {

Heartbeat unshared;
Heartbeat* own = &unshared;

Heartbeat* map_heartbeat(int descriptor) {
  void* memory = mmap(nullptr, sizeof(Heartbeat), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (memory == MAP_FAILED) fail_system("cannot share memory between a worker and its parent");
  return static_cast<Heartbeat*>(memory);
}

}  // namespace

std::pair<Descriptor, const Heartbeat*> create_heartbeat() {
  Descriptor memory = memory_file(std::string(sizeof(Heartbeat), '\0'));
  const Heartbeat* view = map_heartbeat(memory.get());
  return {std::move(memory), view};
}

void start_heartbeat() {
  own = map_heartbeat(kHeartbeatDescriptor);
  std::thread([] {
    for (;; std::this_thread::sleep_for(std::chrono::milliseconds(100))) ++own->beats;
  }).detach();
}

void note_progress() { ++own->progress; }

Waiting::Waiting() { ++own->waits; }

Waiting::~Waiting() {
  --own->waits;
  note_progress();
}

void exit_with_error(const std::string& message) {
  message.copy(own->fatal_error.data(), own->fatal_error.size() - 1);
  _exit(kExitFailure);
}

}  // namespace keel
