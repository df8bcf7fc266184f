// How the structs that Keel's processes exchange become bytes. A struct needs no list of its fields: they are
// written in the order of their declaration. Both ends come from one build, and nothing here is ever stored.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <typeinfo>
#include <vector>

#include "base/path.h"

namespace keel {

// For a packet of a type or a length that this build does not have.
[[noreturn]] void fail_unknown_packet();

namespace wire {

struct AnyField {
  template <class T>
  operator T() const;
};

template <class Struct, class... Fields>
consteval size_t count_fields() {
  if constexpr (requires { Struct{Fields{}..., AnyField{}}; }) {
    return count_fields<Struct, Fields..., AnyField>();
  } else {
    return sizeof...(Fields);
  }
}

// Calls `visit` with all the fields of `value`.
template <class Struct, class Visit>
void visit_fields([[maybe_unused]] Struct& value, [[maybe_unused]] const Visit& visit) {
  constexpr size_t kFields = count_fields<std::remove_const_t<Struct>>();
  static_assert(std::is_aggregate_v<Struct> && kFields <= 14,
                "a packet is a plain struct of up to 14 fields");
#define KEEL_BIND(count, ...)       \
  if constexpr (kFields == count) { \
    auto& [__VA_ARGS__] = value;    \
    visit(__VA_ARGS__);             \
  }
  KEEL_BIND(1, a)
  KEEL_BIND(2, a, b)
  KEEL_BIND(3, a, b, c)
  KEEL_BIND(4, a, b, c, d)
  KEEL_BIND(5, a, b, c, d, e)
  KEEL_BIND(6, a, b, c, d, e, f)
  KEEL_BIND(7, a, b, c, d, e, f, g)
  KEEL_BIND(8, a, b, c, d, e, f, g, h)
  KEEL_BIND(9, a, b, c, d, e, f, g, h, i)
  KEEL_BIND(10, a, b, c, d, e, f, g, h, i, j)
  KEEL_BIND(11, a, b, c, d, e, f, g, h, i, j, k)
  KEEL_BIND(12, a, b, c, d, e, f, g, h, i, j, k, l)
  KEEL_BIND(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
  KEEL_BIND(14, a, b, c, d, e, f, g, h, i, j, k, l, m, n)
#undef KEEL_BIND
}

template <class T, template <class...> class Template>
inline constexpr bool kIsA = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool kIsA<Template<Arguments...>, Template> = true;

template <class T>
void encode(const T& value, std::string& out) {
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (std::is_same_v<T, Path>) {
    encode(value.native(), out);
  } else if constexpr (std::is_same_v<T, std::string>) {
    encode(value.size(), out);
    out += value;
  } else if constexpr (kIsA<T, std::vector>) {
    encode(value.size(), out);
    for (const auto& element : value) encode(element, out);
  } else if constexpr (kIsA<T, std::optional> || kIsA<T, std::shared_ptr>) {
    encode(static_cast<bool>(value), out);
    if (value) encode(*value, out);
  } else {
    visit_fields(value, [&](const auto&... fields) { (encode(fields, out), ...); });
  }
}

// Removes them from the front of `in`.
inline std::string_view take_bytes(std::string_view& in, size_t count) {
  if (count > in.size()) fail_unknown_packet();
  in.remove_prefix(count);
  return {in.data() - count, count};
}

template <class T>
T decode(std::string_view& in) {
  T value{};
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    take_bytes(in, sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
  } else if constexpr (std::is_same_v<T, Path> || std::is_same_v<T, std::string>) {
    value = take_bytes(in, decode<size_t>(in));
  } else if constexpr (kIsA<T, std::vector>) {
    for (auto left = decode<size_t>(in); left > 0; --left)
      value.push_back(decode<typename T::value_type>(in));
  } else if constexpr (kIsA<T, std::optional>) {
    if (decode<bool>(in)) value = decode<typename T::value_type>(in);
  } else if constexpr (kIsA<T, std::shared_ptr>) {
    using Element = std::remove_const_t<typename T::element_type>;
    if (decode<bool>(in)) value = std::make_shared<Element>(decode<Element>(in));
  } else {
    visit_fields(value, [&]<class... Fields>(Fields&... fields) { ((fields = decode<Fields>(in)), ...); });
  }
  return value;
}

// With the size in it, so that most changes to a struct show up as an unknown packet.
template <class T>
uint64_t type_tag() {
  static const uint64_t tag = std::hash<std::string_view>()(typeid(T).name()) + sizeof(T);
  return tag;
}

}  // namespace wire

// One message, of any type.
struct Packet {
  uint64_t type = 0;
  std::string body;

  template <class T>
  static Packet of(const T& value) {
    Packet packet{wire::type_tag<T>()};
    wire::encode(value, packet.body);
    return packet;
  }

  template <class T>
  bool is() const {
    return type == wire::type_tag<T>();
  }

  template <class T>
  T as() const {
    if (!is<T>()) fail_unknown_packet();
    std::string_view in = body;
    T value = wire::decode<T>(in);
    if (!in.empty()) fail_unknown_packet();
    return value;
  }
};

template <class T>
std::vector<T> all_as(const std::vector<Packet>& packets) {
  std::vector<T> values;
  values.reserve(packets.size());
  for (const Packet& packet : packets) values.push_back(packet.as<T>());
  return values;
}

}  // namespace keel
