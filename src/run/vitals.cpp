#include "run/vitals.h"

#include <sys/mman.h>
#include <unistd.h>

#include <thread>

#include "base/error.h"
#include "base/subprocess.h"

namespace keel {
namespace {

Vitals unshared;
Vitals* own = &unshared;

Vitals* map_vitals(int descriptor) {
  void* memory = mmap(nullptr, sizeof(Vitals), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (memory == MAP_FAILED) fail_system("cannot share memory between a worker and its parent");
  return static_cast<Vitals*>(memory);
}

}  // namespace

std::pair<Descriptor, const Vitals*> create_vitals() {
  Descriptor memory = memory_file(std::string(sizeof(Vitals), '\0'));
  const Vitals* view = map_vitals(memory.get());
  return {std::move(memory), view};
}

void share_vitals() {
  own = map_vitals(kVitalsDescriptor);
  std::thread([] {
    for (;; std::this_thread::sleep_for(std::chrono::milliseconds(100))) ++own->pulse;
  }).detach();
}

void note_progress() { ++own->progress; }

Waiting::Waiting() { ++own->waits; }

Waiting::~Waiting() {
  --own->waits;
  note_progress();
}

void die_saying(const std::string& words) {
  words.copy(own->last_words.data(), own->last_words.size() - 1);
  _exit(kExitFailure);
}

}  // namespace keel
