// What Python does with values: truth, order, arithmetic, indexing and printing.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "text/template/values/heap.h"

namespace keel::jinja {

enum class Operator : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kConcatenate,
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kIn,
  kNotIn
};

// comparison.cpp

// For messages: "a list", or "an undefined value (tools)".
std::string describe(Value value);
bool is_true(Value value);
bool equal(Heap& heap, Value left, Value right);
// For the operators from kEqual on.
bool compare(Heap& heap, Operator operation, Value left, Value right);
void sort_by_key(Heap& heap, std::vector<Entry>& entries, bool reverse = false);

// arithmetic.cpp

// For the operators before kEqual.
Value calculate(Heap& heap, Operator operation, Value left, Value right);
// Drops the fraction.
int64_t truncate_to_integer(double real);

// containers.cpp

// Whether Python could use it as a dict's key.
bool is_hashable(Heap& heap, Value value);
// Null if the key is not there.
const Entry* find_entry(Heap& heap, std::span<const Entry> entries, Value key);
void set_entry(Heap& heap, std::vector<Entry>& entries, Value key, Value value);
// A dict's kKeys, kValues or kItems.
Value dict_view(Heap& heap, Value dict, Kind kind);
bool is_iterable(Value value);
// All that iterating gives.
std::span<const Value> items_of(Heap& heap, Value value);
size_t length_of(Heap& heap, Value value);
// Python's `value[key]`; absent where that fails.
Value find_item(Heap& heap, Value value, Value key);
// A bound that is left out is absent or none.
Value slice(Heap& heap, Value value, Value start, Value stop, Value step);

// printing.cpp

void append_str(Heap& heap, std::string& out, Value value);
void append_repr(Heap& heap, std::string& out, Value value);
std::string repr(Heap& heap, Value value);
// Python's str(), except that a safe string stays safe.
Value to_string(Heap& heap, Value value);
// Makes text safe for HTML, unless it is marked so.
Value escape(Heap& heap, Value value);

struct JsonStyle {
  bool ascii = false;
  bool sort_keys = false;
  std::optional<std::string_view> indent;
  std::string_view comma = ", ";
  std::string_view colon = ": ";
};
Value to_json(Heap& heap, Value value, const JsonStyle& style);

// formatting.cpp

// `format % values`, and `format.format(...)`.
Value format_with_percent(Heap& heap, Value format, Value values);
Value format_with_braces(Heap& heap, Value format, std::span<const Value> positional,
                         std::span<const Entry> named);

}  // namespace keel::jinja
