// Keeps the memory of CPU tensors for reuse. The system would take each large tensor back and fault it in
// again, page by page, on every step.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>

namespace keel {

// Best fit within large mappings, with freed neighbours joined. For one thread at a time.
class Arena {
 public:
  explicit Arena(int64_t mapping_bytes) : mapping_bytes_(mapping_bytes) {}
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  // Aligned to a cache line. Throws std::bad_alloc.
  void* take(int64_t bytes);
  // Returns the size of its block.
  int64_t give_back(void* memory);

  // The most that was in use at once.
  int64_t peak_bytes() const { return peak_bytes_; }
  int64_t mapped_bytes() const;

 private:
  struct Block {
    int64_t bytes;
    bool is_free;
  };

  void add_free(char* start, int64_t bytes);

  int64_t mapping_bytes_;
  std::map<char*, int64_t> mappings_;
  std::map<char*, Block> blocks_;
  std::set<std::pair<int64_t, char*>> free_;  // by size
  int64_t used_bytes_ = 0;
  int64_t peak_bytes_ = 0;
};

// Makes ATen take CPU tensors from an arena, for the rest of the process.
void install_cpu_allocator();
int64_t peak_cpu_tensor_bytes();

}  // namespace keel
