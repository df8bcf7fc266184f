// The keys and values at the head of a GGUF file (version 3), in the order that they are added.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace keel::gguf {

// Appends as the format stores them: a little-endian number, and a text after its length.
template <class Number>
void append_number(std::string& bytes, Number number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}
void append_text(std::string& bytes, std::string_view text);

class Metadata {
 public:
  // Readers insist on each key's type, so there are no overloads to choose it by accident.
  void add_count(std::string_view key, int64_t value);
  void add_real(std::string_view key, double value);
  void add_flag(std::string_view key, bool value);
  void add_text(std::string_view key, std::string_view value);
  void add_texts(std::string_view key, std::span<const std::string> values);
  void add_integers(std::string_view key, std::span<const int32_t> values);
  void add_reals(std::string_view key, std::span<const float> values);
  void add_all(const Metadata& other);

  uint64_t count() const { return count_; }
  const std::string& bytes() const { return bytes_; }

 private:
  enum class Kind : uint32_t { kUint32 = 4, kInt32 = 5, kFloat32 = 6, kBool = 7, kString = 8, kArray = 9 };

  void begin(std::string_view key, Kind kind);
  void begin_array(std::string_view key, Kind kind, uint64_t length);

  std::string bytes_;
  uint64_t count_ = 0;
};

}  // namespace keel::gguf
