#include "engine/device/cpu_allocator.h"

#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>

#include <mutex>

#include "base/units.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace keel {

Arena::~Arena() {
  for (const auto& [start, bytes] : mappings_) munmap(start, bytes);
}

void Arena::add_free(char* start, int64_t bytes) {
  blocks_[start] = {bytes, true};
  free_.emplace(bytes, start);
}

void* Arena::take(int64_t bytes) {
  // Arrays that lie a large power of two apart evict each other from the first-level cache of AMD's CPUs,
  // line by line. That makes AdamW ten times as slow, so a few spare lines follow each large block.
  bytes = round_up(std::max<int64_t>(bytes, 1), 64) + (bytes >= 1 << 20 ? 17 * 64 : 0);
  if (free_.lower_bound({bytes, nullptr}) == free_.end()) {
    // Pages that are never touched cost nothing.
    const int64_t size = std::max(bytes, mapping_bytes_);
    void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) throw std::bad_alloc();
    madvise(mapping, size, MADV_HUGEPAGE);
    mappings_[static_cast<char*>(mapping)] = size;
    add_free(static_cast<char*>(mapping), size);
  }
  const auto [size, start] = free_.extract(free_.lower_bound({bytes, nullptr})).value();
  if (size > bytes) add_free(start + bytes, size - bytes);
  blocks_[start] = {bytes, false};
  used_bytes_ += bytes;
  peak_bytes_ = std::max(peak_bytes_, used_bytes_);
  return start;
}

int64_t Arena::give_back(void* memory) {
  auto block = blocks_.find(static_cast<char*>(memory));
  const int64_t taken = block->second.bytes;
  used_bytes_ -= taken;
  const auto absorb = [&](auto neighbour) {
    free_.erase({neighbour->second.bytes, neighbour->first});
    return neighbour->second.bytes;
  };
  int64_t bytes = taken;
  if (const auto next = std::next(block);
      next != blocks_.end() && next->second.is_free && !mappings_.contains(next->first)) {
    bytes += absorb(next);
    blocks_.erase(next);
  }
  if (!mappings_.contains(block->first) && std::prev(block)->second.is_free) {
    block = std::prev(blocks_.erase(block));
    bytes += absorb(block);
  }
  add_free(block->first, bytes);
  return taken;
}

int64_t Arena::mapped_bytes() const {
  int64_t total = 0;
  for (const auto& mapping : mappings_) total += mapping.second;
  return total;
}

namespace {

// AddressSanitizer cannot see into the arena, so it is told where a tensor ends and when it is freed.
#ifdef __SANITIZE_ADDRESS__
void* take_watched(Arena& arena, int64_t bytes) {
  constexpr int64_t kGuardBytes = 64;
  void* memory = arena.take(bytes + kGuardBytes);
  __asan_poison_memory_region(memory, bytes + kGuardBytes);
  __asan_unpoison_memory_region(memory, bytes);
  return memory;
}
void give_back_watched(Arena& arena, void* memory) {
  __asan_poison_memory_region(memory, arena.give_back(memory));
}
#else
void* take_watched(Arena& arena, int64_t bytes) { return arena.take(bytes); }
void give_back_watched(Arena& arena, void* memory) { arena.give_back(memory); }
#endif

class ArenaAllocator : public c10::Allocator {
 public:
  // Never destroyed, since ATen's own statics may free tensors at exit.
  static ArenaAllocator& instance() {
    static auto* const allocator = new ArenaAllocator;
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    const std::scoped_lock lock(mutex_);
    void* memory = bytes == 0 ? nullptr : take_watched(arena_, static_cast<int64_t>(bytes));
    return {memory, memory, release, c10::Device(c10::DeviceType::CPU)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  int64_t peak_bytes() {
    const std::scoped_lock lock(mutex_);
    return arena_.peak_bytes();
  }

 private:
  static void release(void* memory) {
    if (memory == nullptr) return;
    const std::scoped_lock lock(instance().mutex_);
    give_back_watched(instance().arena_, memory);
  }

  std::mutex mutex_;
  Arena arena_{int64_t{502} << 20};  // not a power of two; see Arena::take
};

}  // namespace

void install_cpu_allocator() { c10::SetCPUAllocator(&ArenaAllocator::instance(), 1); }

int64_t peak_cpu_tensor_bytes() { return ArenaAllocator::instance().peak_bytes(); }

}  // namespace keel
