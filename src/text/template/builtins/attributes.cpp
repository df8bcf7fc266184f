// What follows a dot: the methods of dicts and lists, and the attributes of loops and namespaces.
#include <algorithm>

#include "text/template/builtins/builtins.h"

namespace keel::jinja {
namespace {

Value dict_get(const Call& call) {
  if (!call.named.empty()) raise_error({"get takes no named arguments"});
  const auto [key, otherwise] = call.bind({"key", "default"}, 1);
  if (compare(call.heap, Operator::kIn, key, call.self)) return find_item(call.heap, call.self, key);
  return otherwise.given() ? otherwise : none_value();
}

template <Kind View>
Value view(const Call& call) {
  return dict_view(call.heap, call.alone(), View);
}

Value copy(const Call& call) { return call.alone(); }

Value count(const Call& call) {
  const Value wanted = call.bind({"value"}, 1)[0];
  return integer_value(
      std::ranges::count_if(call.self.items(), [&](Value item) { return equal(call.heap, item, wanted); }));
}

Value index(const Call& call) {
  const auto [wanted, start, stop] = call.bind({"value", "start", "stop"}, 1);
  const Value part = slice(call.heap, call.self, start, stop, {});
  for (const Value& item : part.items()) {
    if (equal(call.heap, item, wanted)) return integer_value(&item - call.self.items().data());
  }
  raise_error({"index does not find the value in the list"});
}

Value cycle(const Call& call) {
  if (call.positional.empty() || !call.named.empty())
    raise_error({"loop.cycle needs values to cycle through"});
  return call.positional[call.self.as<Loop>().index % call.positional.size()];
}

Value changed(const Call& call) {
  const Value now = call.heap.row(Kind::kTuple, call.positional);
  return bool_value(!equal(call.heap, std::exchange(call.self.as<Loop>().last_changed, now), now));
}

Value loop_attribute(Heap& heap, Value value, std::string_view name) {
  Loop& loop = value.as<Loop>();
  if (name == "index0") return integer_value(loop.index);
  if (name == "index") return integer_value(loop.index + 1);
  if (name == "first") return bool_value(loop.index == 0);
  if (name == "last") return bool_value(loop.item(loop.index + 1) == nullptr);
  if (name == "length") return integer_value(loop.length());
  if (name == "revindex") return integer_value(loop.length() - loop.index);
  if (name == "revindex0") return integer_value(loop.length() - loop.index - 1);
  if (name == "depth" || name == "depth0") return integer_value(name == "depth" ? 1 : 0);
  if (name == "cycle") return function_value(heap, cycle, name, value);
  if (name == "changed") return function_value(heap, changed, name, value);
  const Value* item = nullptr;
  if (name == "previtem" && loop.index > 0) item = loop.item(loop.index - 1);
  if (name == "nextitem") item = loop.item(loop.index + 1);
  return item == nullptr ? Value() : *item;
}

// The sandbox hides the methods that change a list or a dict, even behind a key of the same name.
Value hidden_method() {
  return undefined_value("a method that changes a list or dict, which templates may not do");
}

Value dict_attribute(Heap& heap, Value dict, std::string_view name) {
  static constexpr NamedBuiltin kMethods[] = {{"get", dict_get},
                                              {"items", view<Kind::kItems>},
                                              {"keys", view<Kind::kKeys>},
                                              {"values", view<Kind::kValues>},
                                              {"copy", copy}};
  const Builtin method = find_builtin(kMethods, name);
  if (method != nullptr || name == "fromkeys") return function_value(heap, method, name, dict);
  const bool changes =
      name == "update" || name == "pop" || name == "popitem" || name == "clear" || name == "setdefault";
  return changes ? hidden_method() : Value();
}

Value row_attribute(Heap& heap, Value row, std::string_view name) {
  if (name == "count" || name == "index")
    return function_value(heap, name == "count" ? count : index, name, row);
  if (row.is(Kind::kRange) && is_listed(" start stop step ", name)) refuse_builtin("attribute", name);
  if (!row.is(Kind::kList)) return {};
  if (name == "copy") return function_value(heap, copy, name, row);
  return is_listed(" append clear extend insert pop remove reverse sort ", name) ? hidden_method() : Value();
}

Value string_attribute(Heap& heap, Value string, std::string_view name) {
  constexpr std::string_view kUnsupported =
      " encode expandtabs format_map isidentifier isnumeric istitle maketrans translate ";
  const Builtin method = find_string_method(name);
  if (method == nullptr && !is_listed(kUnsupported, name)) return {};
  return function_value(heap, method, name, string);
}

void check_defined(Heap& heap, Value value, Value key) {
  if (value.is(Kind::kUndefined)) raise_error({"cannot take ", repr(heap, key), " from ", describe(value)});
}

}  // namespace

Value find_attribute(Heap& heap, Value value, std::string_view name) {
  switch (value.kind) {
    case Kind::kDict:
      return dict_attribute(heap, value, name);
    case Kind::kLoop:
      return loop_attribute(heap, value, name);
    case Kind::kNamespace:
      return find_item(heap, value.as<Namespace>().attributes, string_value(name));
    case Kind::kString:
      return string_attribute(heap, value, name);
    case Kind::kList:
    case Kind::kTuple:
    case Kind::kRange:
      return row_attribute(heap, value, name);
    case Kind::kMacro:
      refuse_builtin("macro's attribute", name);
    default:
      constexpr std::string_view kOfNumbers =
          " real imag numerator denominator conjugate is_integer bit_length bit_count hex to_bytes ";
      if (value.is_number() && is_listed(kOfNumbers, name)) refuse_builtin("number's attribute", name);
      if (value.is(Kind::kFunction) && name == "fromkeys") refuse_builtin("method", name);
      check_defined(heap, value, string_value(name));
      return {};
  }
}

Value get_attribute(Heap& heap, Value value, std::string_view name) {
  Value found = find_attribute(heap, value, name);
  if (!found.given()) found = find_item(heap, value, string_value(name));
  return found.given() ? found : undefined_value(name);
}

Value get_item(Heap& heap, Value value, Value key) {
  check_defined(heap, value, key);
  Value found = find_item(heap, value, key);
  if (found.given()) return found;
  if (!key.is(Kind::kString)) return undefined_value("an item that is not there");
  found = find_attribute(heap, value, key.text());
  return found.given() ? found : undefined_value(key.text());
}

void set_attribute(Heap& heap, Value space, std::string_view name, Value value) {
  if (!space.is(Kind::kNamespace)) {
    raise_error({"cannot set \"", name, "\" on ", describe(space), "; only a namespace() can be changed"});
  }
  if (name.starts_with('_'))
    raise_error({"a namespace cannot hold \"", name, "\"; drop the leading underscore"});
  Value& attributes = space.as<Namespace>().attributes;
  if (const Entry* entry = find_entry(heap, attributes.entries(), string_value(name))) {
    const_cast<Entry*>(entry)->value = value;
    return;
  }
  std::vector<Entry> entries(attributes.entries().begin(), attributes.entries().end());
  entries.push_back({string_value(name), value});
  attributes = heap.dict(entries);
}

}  // namespace keel::jinja
