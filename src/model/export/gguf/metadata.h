// The keys and values at the head of a GGUF file (version 3), in the order that they are added.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"

namespace keel::gguf {

// Appends as the format stores them: a little-endian number, a text after its length, and a list item by
// item.
template <class Value, class... Rest>
void append_values(std::string& bytes, const Value& value, const Rest&... rest) {
  if constexpr (std::is_convertible_v<Value, std::string_view>) {
    append_values(bytes, uint64_t{value.size()});
    bytes += value;
  } else if constexpr (std::ranges::range<Value>) {
    for (const auto& item : value) append_values(bytes, item);
  } else {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  (append_values(bytes, rest), ...);
}

class Metadata {
 public:
  // Readers insist on each key's type, so there are no overloads to choose it by accident.
  void add_count(std::string_view key, int64_t value) {
    if (!std::in_range<uint32_t>(value))
      refuse("{} would be {}, and GGUF holds at most {}; export with --format hf", key, value, UINT32_MAX);
    add(key, Kind::kUint32, static_cast<uint32_t>(value));
  }
  void add_real(std::string_view key, double value) { add(key, Kind::kFloat32, static_cast<float>(value)); }
  void add_flag(std::string_view key, bool value) { add(key, Kind::kBool, value); }
  void add_text(std::string_view key, std::string_view value) { add(key, Kind::kString, value); }
  void add_texts(std::string_view key, std::span<const std::string> values) {
    add(key, Kind::kArray, Kind::kString, uint64_t{values.size()}, values);
  }
  void add_flags(std::string_view key, const std::vector<bool>& values) {
    add(key, Kind::kArray, Kind::kBool, uint64_t{values.size()}, values);
  }
  void add_integers(std::string_view key, std::span<const int32_t> values) {
    add(key, Kind::kArray, Kind::kInt32, uint64_t{values.size()}, values);
  }
  void add_reals(std::string_view key, std::span<const float> values) {
    add(key, Kind::kArray, Kind::kFloat32, uint64_t{values.size()}, values);
  }
  void add_all(const Metadata& other) {
    count_ += other.count_;
    bytes_ += other.bytes_;
  }

  uint64_t count() const { return count_; }
  const std::string& bytes() const { return bytes_; }

 private:
  enum class Kind : uint32_t { kUint32 = 4, kInt32 = 5, kFloat32 = 6, kBool = 7, kString = 8, kArray = 9 };

  template <class... Values>
  void add(std::string_view key, const Values&... values) {
    ++count_;
    append_values(bytes_, key, values...);
  }

  std::string bytes_;
  uint64_t count_ = 0;
};

}  // namespace keel::gguf
