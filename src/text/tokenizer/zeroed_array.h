// Memory for tables that are probed at random.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>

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
    mapped_bytes_ =
        large ? (bytes + kHugePageBytes - 1) / kHugePageBytes * kHugePageBytes + kHugePageBytes : bytes + 1;
    mapping_ = mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping_ == MAP_FAILED) throw std::bad_alloc();
    const size_t skipped = large ? -reinterpret_cast<uintptr_t>(mapping_) % kHugePageBytes : 0;
    data_ = reinterpret_cast<T*>(static_cast<char*>(mapping_) + skipped);
    if (large) madvise(mapping_, mapped_bytes_, MADV_HUGEPAGE);
  }
  ZeroedArray(ZeroedArray&& other) noexcept { *this = std::move(other); }
  ZeroedArray& operator=(ZeroedArray&& other) noexcept {
    std::swap(mapping_, other.mapping_);
    std::swap(mapped_bytes_, other.mapped_bytes_);
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~ZeroedArray() {
    if (mapping_ != nullptr) munmap(mapping_, mapped_bytes_);
  }

  size_t size() const { return size_; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T& operator[](size_t index) { return data_[index]; }
  const T& operator[](size_t index) const { return data_[index]; }

 private:
  static constexpr size_t kHugePageBytes = size_t{2} << 20;
  void* mapping_ = nullptr;
  size_t mapped_bytes_ = 0;
  T* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace keel::bpe
