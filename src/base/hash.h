// Hashes of content, and the counter-based mixing behind all order and randomness. Stored data and the course
// of every run depend on these values, so they never change.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/path.h"

namespace keel {

// XXH3, 64 bits.
uint64_t hash64(std::string_view bytes, uint64_t seed = 0);
// XXH3, 128 bits, as 32 hexadecimal digits.
std::string content_hash(std::string_view bytes);
std::string file_content_hash(const Path& path);

// content_hash of bytes that arrive in parts.
class ContentHasher {
 public:
  ContentHasher();
  void add(std::string_view bytes);
  std::string finish() const;

 private:
  std::unique_ptr<void, void (*)(void*)> state_;
};

// Output number `counter` of the SplitMix64 generator seeded with `key`.
constexpr uint64_t random_bits(uint64_t key, uint64_t counter) {
  uint64_t bits = key + (counter + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

// Maps random bits to [0, 1).
constexpr double unit_interval(uint64_t bits) { return static_cast<double>(bits >> 11) * 0x1p-53; }

}  // namespace keel
