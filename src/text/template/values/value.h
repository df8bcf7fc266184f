// Python's values as templates see them. A value is a view: what it points to belongs to the template, to the
// caller's variables or to the Heap, all of which outlive a rendering.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace keel::jinja {

enum class Kind : uint8_t {
  kAbsent,     // an argument that was not given; templates never see it
  kUndefined,  // its text is the name that was not found
  kNone,
  kBool,
  kInteger,
  kFloat,
  kString,
  kList,  // from here to kItems, a value is a row of items
  kTuple,
  kRange,
  kKeys,
  kValues,
  kItems,
  kDict,
  kGenerator,  // from here on, a value points to an object
  kNamespace,
  kLoop,
  kMacro,
  kFunction
};

struct Entry;

struct Value {
  Kind kind = Kind::kAbsent;
  bool safe = false;      // a string marked by the filters safe or escape
  bool growable = false;  // made by Heap::join, with room after it
  uint32_t size = 0;
  union {
    int64_t integer = 0;  // also a bool
    double real;
    const void* data;
    void* object;
  };

  bool is(Kind other) const { return kind == other; }
  bool given() const { return kind != Kind::kAbsent; }
  bool is_absent_or_none() const { return kind == Kind::kAbsent || kind == Kind::kNone; }
  bool is_whole() const { return kind == Kind::kBool || kind == Kind::kInteger; }
  bool is_number() const { return is_whole() || kind == Kind::kFloat; }
  bool is_row() const { return kind >= Kind::kList && kind <= Kind::kItems; }
  bool is_list_or_tuple() const { return kind == Kind::kList || kind == Kind::kTuple; }
  bool is_object() const { return kind >= Kind::kGenerator; }

  double number() const { return kind == Kind::kFloat ? real : static_cast<double>(integer); }
  std::string_view text() const { return {static_cast<const char*>(data), size}; }
  std::span<const Value> items() const { return {static_cast<const Value*>(data), size}; }
  std::span<const Entry> entries() const;
  template <class Object>
  Object& as() const {
    return *static_cast<Object*>(object);
  }
};

struct Entry {
  Value key;
  Value value;
};

inline std::span<const Entry> Value::entries() const { return {static_cast<const Entry*>(data), size}; }

inline Value view_value(Kind kind, const void* data, size_t size) {
  return {.kind = kind, .size = static_cast<uint32_t>(size), .data = data};
}
inline Value object_value(Kind kind, void* object) { return {.kind = kind, .object = object}; }
inline Value none_value() { return {.kind = Kind::kNone}; }
inline Value bool_value(bool truth) { return {.kind = Kind::kBool, .integer = truth ? 1 : 0}; }
inline Value integer_value(int64_t integer) { return {.kind = Kind::kInteger, .integer = integer}; }
inline Value float_value(double real) { return {.kind = Kind::kFloat, .real = real}; }
inline Value undefined_value(std::string_view name = "") {
  return view_value(Kind::kUndefined, name.data(), name.size());
}
// Does not copy the text.
inline Value string_value(std::string_view text, bool safe = false) {
  Value value = view_value(Kind::kString, text.data(), text.size());
  value.safe = safe;
  return value;
}

// What filters such as map give: true even when empty, without a length, and spent once read.
struct Generator {
  std::span<const Value> rest;
};

struct Namespace {
  Value attributes;  // a dict that nothing else points into
};

// The `loop` of a for block. The block's condition is tested only as items are asked for, since it may read
// what the body changes.
class Loop {
 public:
  // Null past the end.
  virtual const Value* item(size_t position) = 0;
  virtual size_t length() = 0;

  size_t index = 0;
  Value last_changed;

 protected:
  ~Loop() = default;
};

}  // namespace keel::jinja
