// Memory for tables that are probed at random.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>

namespace keel::bpe {

// Zeroed elements that cost nothing until touched. A large array asks for huge pages: with small ones, page
// faults and address translation take longer than the work on the table.
template <class T>
class ZeroedArray {
 public:
  ZeroedArray() = default;
  explicit ZeroedArray(size_t size) : size_(size) {
    const size_t bytes = size * sizeof(T);
    const bool large = bytes >= kHugePageBytes;
    const size_t mapped_bytes = large ? ((bytes - 1) / kHugePageBytes + 2) * kHugePageBytes : bytes + 1;
    void* mapping = mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) throw std::bad_alloc();
    mapping_ = {mapping, Unmap{mapped_bytes}};
    const size_t skipped = large ? -reinterpret_cast<uintptr_t>(mapping) % kHugePageBytes : 0;
    data_ = reinterpret_cast<T*>(static_cast<char*>(mapping) + skipped);
    if (large) madvise(mapping, mapped_bytes, MADV_HUGEPAGE);
  }

  size_t size() const { return size_; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T& operator[](size_t index) { return data_[index]; }
  const T& operator[](size_t index) const { return data_[index]; }

 private:
  static constexpr size_t kHugePageBytes = size_t{2} << 20;
  struct Unmap {
    size_t bytes;
    void operator()(void* mapping) const { munmap(mapping, bytes); }
  };

  std::unique_ptr<void, Unmap> mapping_;
  T* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace keel::bpe
