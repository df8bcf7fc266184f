#include "text/template/builtins/builtins.h"

#include <algorithm>

namespace keel::jinja {

void Call::bind_into(std::span<const std::string_view> names, size_t required, Value* values) const {
  if (positional.size() > names.size()) {
    raise_error({name, " takes at most ", std::to_string(names.size()), " arguments, not ",
                 std::to_string(positional.size())});
  }
  std::ranges::copy(positional, values);
  for (const Entry& entry : named) {
    const size_t index = std::ranges::find(names, entry.key.text()) - names.begin();
    if (index == names.size()) raise_error({name, " has no argument named \"", entry.key.text(), "\""});
    if (values[index].given()) raise_error({name, " is given \"", entry.key.text(), "\" twice"});
    values[index] = entry.value;
  }
  for (size_t i = 0; i < required; ++i) {
    if (!values[i].given()) raise_error({name, " needs the argument \"", names[i], "\""});
  }
}

std::string_view Call::text(Value value, std::string_view otherwise) const {
  if (!value.given()) return otherwise;
  if (!value.is(Kind::kString)) raise_error({name, " needs a string, not ", describe(value)});
  return value.text();
}

int64_t Call::integer(Value value, int64_t otherwise) const {
  if (!value.given()) return otherwise;
  if (!value.is_whole()) raise_error({name, " needs an integer, not ", describe(value)});
  return value.integer;
}

Builtin find_builtin(std::span<const NamedBuiltin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &NamedBuiltin::name);
  return found == table.end() ? nullptr : found->function;
}

void refuse_builtin(std::string_view sort, std::string_view name, int line) {
  raise_error({"the ", sort, " \"", name, "\" is not supported; docs/templates.md lists those that are"},
              line);
}

Value function_value(Heap& heap, Builtin function, std::string_view name, Value self) {
  return object_value(Kind::kFunction, heap.make<BoundBuiltin>(function, name, self));
}

bool is_listed(std::string_view list, std::string_view word) {
  return word.size() < list.size() && word.find(' ') == kNone &&
         list.find(' ' + std::string(word) + ' ') != kNone;
}

Value call_string_method(const Call& call, std::string_view name, Value string,
                         std::initializer_list<Value> arguments) {
  return find_string_method(name)({call.heap, call.name, string, {arguments.begin(), arguments.size()}, {}});
}

}  // namespace keel::jinja
