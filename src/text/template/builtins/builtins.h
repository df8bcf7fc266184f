// The filters, tests, methods and functions that templates can call.
#pragma once

#include <array>

#include "text/template/values/characters.h"
#include "text/template/values/operations.h"

namespace keel::jinja {

struct Call {
  Heap& heap;
  std::string_view name;
  Value self;  // what is filtered or tested, or whose method this is
  std::span<const Value> positional;
  std::span<const Entry> named;

  // The arguments in the order of `names`, of which the first `required` must be there; others may be absent.
  template <size_t Count>
  std::array<Value, Count> bind(const std::string_view (&names)[Count], size_t required = 0) const {
    std::array<Value, Count> values;
    bind_into(names, required, values.data());
    return values;
  }
  // `self`, for a call that takes no arguments.
  Value alone() const {
    if (!positional.empty() || !named.empty()) raise_error({name, " takes no arguments"});
    return self;
  }
  // These refuse a value of another kind, and give `otherwise` for an absent one.
  std::string_view text(Value value, std::string_view otherwise = "") const;
  int64_t integer(Value value, int64_t otherwise = 0) const;

  void bind_into(std::span<const std::string_view> names, size_t required, Value* values) const;
};

using Builtin = Value (*)(const Call&);

struct NamedBuiltin {
  std::string_view name;
  Builtin function;
};

// What a value of Kind::kFunction points to. Without a function, it exists in Python and is refused if
// called.
struct BoundBuiltin {
  Builtin function;
  std::string_view name;
  Value self;
};

// Each of these gives null for an unknown name.
Builtin find_builtin(std::span<const NamedBuiltin> table, std::string_view name);
Builtin find_filter(std::string_view name);
Builtin find_sequence_filter(std::string_view name);
Builtin find_test(std::string_view name);
Builtin find_string_method(std::string_view name);
// Refuses a filter or test that is not there; `sort` says which.
[[noreturn]] void refuse_builtin(std::string_view sort, std::string_view name, int line = 0);

// Such as `range`; undefined for an unknown name.
Value find_global(Heap& heap, std::string_view name);
Value function_value(Heap& heap, Builtin function, std::string_view name, Value self = {});
// Whether `word` is among the words of `list`, which has a space on both sides of each.
bool is_listed(std::string_view list, std::string_view word);

// Python's getattr within the sandbox; absent if there is no such attribute.
Value find_attribute(Heap& heap, Value value, std::string_view name);
// Jinja's `value.name` and `value[key]`, each of which falls back on the other.
Value get_attribute(Heap& heap, Value value, std::string_view name);
Value get_item(Heap& heap, Value value, Value key);
void set_attribute(Heap& heap, Value space, std::string_view name, Value value);

// What filters share with the methods of strings.
Value with_case(Heap& heap, Value string, LetterCase wanted);
std::vector<Value> split_lines(Heap& heap, std::string_view text, bool keep_ends);
Value call_string_method(const Call& call, std::string_view name, Value string,
                         std::initializer_list<Value> arguments);

}  // namespace keel::jinja
