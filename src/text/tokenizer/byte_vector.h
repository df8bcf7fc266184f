// Tests on 16 or 64 bytes at once, with a bit a byte as the result. Needs no more than a processor's
// baseline.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace keel::bpe {

static_assert(std::endian::native == std::endian::little);

// Signed, so the bytes of characters beyond ASCII are negative.
using ByteVector = signed char __attribute__((vector_size(16)));

template <class T>
T load_unaligned(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

// Bit i is the top bit of byte i.
inline uint32_t top_bits(ByteVector bytes) {
#ifdef __SSE2__
  using Chars = char __attribute__((vector_size(16)));
  return __builtin_ia32_pmovmskb128(std::bit_cast<Chars>(bytes));
#else
  const auto halves = std::bit_cast<std::array<uint64_t, 2> >(bytes);
  const auto gather = [](uint64_t half) { return (half & 0x8080808080808080) * 0x0002040810204081 >> 56; };
  return gather(halves[0]) | gather(halves[1]) << 8;
#endif
}

// The first 64 bytes of a text, or all of a shorter one.
class ByteBlock {
 public:
  static constexpr size_t kBytes = 64;

  explicit ByteBlock(std::string_view text) {
    if (text.size() >= kBytes) [[likely]] {
      std::memcpy(parts_.data(), text.data(), kBytes);
    } else {
      parts_ = {};
      std::ranges::copy(text, reinterpret_cast<char*>(parts_.data()));
      present_ = (uint64_t{1} << text.size()) - 1;
    }
  }

  uint64_t present() const { return present_; }

  // The bytes that pass `test`, which compares a ByteVector.
  template <class Test>
  uint64_t where(Test test) const {
    const auto part = [&](int index) { return uint64_t{top_bits(test(parts_[index]))} << (16 * index); };
    return (part(0) | part(1) | part(2) | part(3)) & present_;
  }

  uint64_t equal_to(char byte) const {
    return where([=](ByteVector bytes) { return bytes == static_cast<signed char>(byte); });
  }

 private:
  std::array<ByteVector, 4> parts_;
  uint64_t present_ = ~uint64_t{0};
};

// The first place from `at` on where a byte passes `test`, or the size of the text.
template <class Test>
size_t find_byte(std::string_view text, size_t at, Test test) {
  for (; at < text.size(); at += ByteBlock::kBytes) {
    if (const uint64_t found = ByteBlock(text.substr(at)).where(test)) return at + std::countr_zero(found);
  }
  return text.size();
}

// A hash whose bits are all usable.
inline uint64_t mix_words(uint64_t first, uint64_t second) {
  const auto product = static_cast<__uint128_t>(first ^ 0x9E3779B97F4A7C15) * (second ^ 0xD6E8FEB86659FD93);
  return (static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64)) * 0xBF58476D1CE4E5B9;
}

}  // namespace keel::bpe
