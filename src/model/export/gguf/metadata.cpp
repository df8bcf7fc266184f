#include "model/export/gguf/metadata.h"

#include <utility>

#include "base/error.h"

namespace keel::gguf {

void append_text(std::string& bytes, std::string_view text) {
  append_number<uint64_t>(bytes, text.size());
  bytes += text;
}

void Metadata::begin(std::string_view key, Kind kind) {
  ++count_;
  append_text(bytes_, key);
  append_number(bytes_, kind);
}

void Metadata::begin_array(std::string_view key, Kind kind, uint64_t length) {
  begin(key, Kind::kArray);
  append_number(bytes_, kind);
  append_number(bytes_, length);
}

void Metadata::add_count(std::string_view key, int64_t value) {
  if (!std::in_range<uint32_t>(value))
    refuse("{} would be {}, and GGUF holds at most {}; export with --format hf", key, value, UINT32_MAX);
  begin(key, Kind::kUint32);
  append_number(bytes_, static_cast<uint32_t>(value));
}

void Metadata::add_real(std::string_view key, double value) {
  begin(key, Kind::kFloat32);
  append_number(bytes_, static_cast<float>(value));
}

void Metadata::add_flag(std::string_view key, bool value) {
  begin(key, Kind::kBool);
  append_number(bytes_, value);
}

void Metadata::add_text(std::string_view key, std::string_view value) {
  begin(key, Kind::kString);
  append_text(bytes_, value);
}

void Metadata::add_texts(std::string_view key, std::span<const std::string> values) {
  begin_array(key, Kind::kString, values.size());
  for (const std::string& value : values) append_text(bytes_, value);
}

void Metadata::add_integers(std::string_view key, std::span<const int32_t> values) {
  begin_array(key, Kind::kInt32, values.size());
  for (const int32_t value : values) append_number(bytes_, value);
}

void Metadata::add_reals(std::string_view key, std::span<const float> values) {
  begin_array(key, Kind::kFloat32, values.size());
  for (const float value : values) append_number(bytes_, value);
}

void Metadata::add_all(const Metadata& other) {
  count_ += other.count_;
  bytes_ += other.bytes_;
}

}  // namespace keel::gguf
