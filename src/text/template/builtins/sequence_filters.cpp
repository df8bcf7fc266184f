// Jinja's filters of lists and dicts.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "text/template/builtins/builtins.h"

namespace keel::jinja {
namespace {

// Follows a path such as "function.name" or "calls.0"; with no path, gives the item itself.
Value follow(Heap& heap, Value item, Value path, Value otherwise = {}) {
  if (path.is_absent_or_none()) return item;
  const auto step = [&](Value key) {
    item = get_item(heap, item, key);
    if (item.is(Kind::kUndefined) && !otherwise.is_absent_or_none()) item = otherwise;
    return item;
  };
  if (!path.is(Kind::kString)) return step(path);
  heap.charge_walk(path.size);
  for (std::string_view rest = path.text();;) {
    const std::string_view part = rest.substr(0, rest.find('.'));
    uint32_t index = 0;
    const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), index);
    const bool is_index = error == std::errc() && end == part.data() + part.size();
    step(is_index ? integer_value(index) : string_value(part));
    if (part.size() == rest.size()) return item;
    rest.remove_prefix(part.size() + 1);
  }
}

Value sort_key(Heap& heap, Value value, Value case_sensitive) {
  return value.is(Kind::kString) && !is_true(case_sensitive) ? with_case(heap, value, LetterCase::kLower)
                                                             : value;
}

// The values, in the order of their keys.
Value sorted_values(Heap& heap, std::vector<Entry>& entries, bool reverse) {
  sort_by_key(heap, entries, reverse);
  Value values = dict_view(heap, view_value(Kind::kDict, entries.data(), entries.size()), Kind::kValues);
  values.kind = Kind::kList;
  return values;
}

Value sort(const Call& call) {
  const auto [reverse, case_sensitive, attribute] = call.bind({"reverse", "case_sensitive", "attribute"});
  const std::span<const Value> paths =
      attribute.is(Kind::kString) ? call_string_method(call, "split", attribute, {string_value(",")}).items()
                                  : std::span<const Value>(&attribute, 1);
  std::vector<Entry> entries;
  for (const Value item : items_of(call.heap, call.self)) {
    Value* key = call.heap.slots(paths.size());
    for (size_t i = 0; i < paths.size(); ++i) {
      key[i] = sort_key(call.heap, follow(call.heap, item, paths[i]), case_sensitive);
    }
    entries.push_back({view_value(Kind::kList, key, paths.size()), item});
  }
  return sorted_values(call.heap, entries, is_true(reverse));
}

std::span<const Value> pairs_of(const Call& call) {
  if (!call.self.is(Kind::kDict)) raise_error({call.name, " needs a dict, not ", describe(call.self)});
  return dict_view(call.heap, call.self, Kind::kItems).items();
}

Value dictsort(const Call& call) {
  const auto [case_sensitive, by_value, reverse] = call.bind({"case_sensitive", "by", "reverse"});
  const std::string_view by = call.text(by_value, "key");
  if (by != "key" && by != "value") raise_error({"dictsort sorts by \"key\" or by \"value\""});
  std::vector<Entry> entries;
  for (const Value pair : pairs_of(call)) {
    entries.push_back({sort_key(call.heap, pair.items()[by == "key" ? 0 : 1], case_sensitive), pair});
  }
  return sorted_values(call.heap, entries, is_true(reverse));
}

Value items(const Call& call) {
  return call.heap.generator(call.alone().is(Kind::kUndefined) ? std::span<const Value>() : pairs_of(call));
}

Value unique(const Call& call) {
  const auto [case_sensitive, attribute] = call.bind({"case_sensitive", "attribute"});
  std::vector<Entry> seen;
  std::vector<Value> kept;
  for (const Value item : items_of(call.heap, call.self)) {
    set_entry(call.heap, seen, sort_key(call.heap, follow(call.heap, item, attribute), case_sensitive), item);
    call.heap.charge();
    if (seen.size() > kept.size()) kept.push_back(item);
  }
  return call.heap.generator(kept);
}

template <Operator Better>
Value extreme(const Call& call) {
  const auto [case_sensitive, attribute] = call.bind({"case_sensitive", "attribute"});
  Entry best{{}, undefined_value("an item of an empty list")};
  for (const Value item : items_of(call.heap, call.self)) {
    call.heap.charge();
    const Value key = sort_key(call.heap, follow(call.heap, item, attribute), case_sensitive);
    if (!best.key.given() || compare(call.heap, Better, key, best.key)) best = {key, item};
  }
  return best.value;
}

Value sum(const Call& call) {
  const auto [attribute, start] = call.bind({"attribute", "start"});
  if (start.is(Kind::kString)) raise_error({"sum does not take strings; use join"});
  Value total = start.given() ? start : integer_value(0);
  double lost = 0;  // Python's sum makes up for rounding, by Neumaier's method
  for (const Value item : items_of(call.heap, call.self)) {
    call.heap.charge();
    const Value term = follow(call.heap, item, attribute);
    const Value next = calculate(call.heap, Operator::kAdd, total, term);
    if (total.is(Kind::kFloat) && term.is(Kind::kFloat) && std::isfinite(next.real)) {
      lost += std::abs(total.real) >= std::abs(term.real) ? (total.real - next.real) + term.real
                                                          : (term.real - next.real) + total.real;
    }
    total = next;
  }
  return lost == 0 ? total : float_value(total.real + lost);
}

Value join(const Call& call) {
  const auto [separator, attribute] = call.bind({"d", "attribute"});
  const std::span<const Value> all = items_of(call.heap, call.self);
  std::string out;
  for (const Value& item : all) {
    call.heap.charge();
    if (&item != all.data() && separator.given()) append_str(call.heap, out, separator);
    append_str(call.heap, out, follow(call.heap, item, attribute));
  }
  return call.heap.string(out);
}

// A call of the filter or test that the positional argument at `index` names, with the arguments after it.
std::pair<Builtin, Call> inner_call(const Call& call, size_t index, bool test) {
  const std::string_view name = call.text(call.positional[index]);
  const Builtin function = test ? find_test(name) : find_filter(name);
  if (function == nullptr) refuse_builtin(test ? "test" : "filter", name);
  return {function, Call{call.heap, name, {}, call.positional.subspan(index + 1), call.named}};
}

Value map(const Call& call) {
  if (!is_true(call.self)) return call.heap.generator({});
  const Heap::Level level(call.heap);
  std::vector<Value> results;
  if (call.positional.empty()) {
    const auto [attribute, otherwise] = call.bind({"attribute", "default"}, 1);
    for (const Value item : items_of(call.heap, call.self)) {
      call.heap.push(results, follow(call.heap, item, attribute, otherwise));
    }
  } else {
    auto [filter, inner] = inner_call(call, 0, false);
    for (const Value item : items_of(call.heap, call.self)) {
      inner.self = item;
      call.heap.push(results, filter(inner));
    }
  }
  return call.heap.generator(results);
}

template <bool Keep, bool ByAttribute>
Value select(const Call& call) {
  if (!is_true(call.self)) return call.heap.generator({});
  if (ByAttribute && call.positional.empty()) raise_error({call.name, " needs the name of an attribute"});
  const size_t index = ByAttribute ? 1 : 0;
  auto [test, inner] = call.positional.size() > index ? inner_call(call, index, true)
                                                      : std::pair<Builtin, Call>(nullptr, call);
  std::vector<Value> kept;
  for (const Value item : items_of(call.heap, call.self)) {
    call.heap.charge();
    inner.self = ByAttribute ? follow(call.heap, item, call.positional[0]) : item;
    if (is_true(test == nullptr ? inner.self : test(inner)) == Keep) kept.push_back(item);
  }
  return call.heap.generator(kept);
}

Value first(const Call& call) {
  const Value self = call.alone();
  if (self.is(Kind::kString) && self.size > 0) return string_value(character_at(self.text(), 0));
  const std::span<const Value> all = items_of(call.heap, self);
  if (all.empty()) return undefined_value("an item of an empty list");
  if (self.is(Kind::kGenerator)) self.as<Generator>().rest = all.subspan(1);
  return all.front();
}

Value last(const Call& call) {
  const Value self = call.alone();
  if (self.is(Kind::kGenerator)) raise_error({"cannot take the last item of ", describe(self)});
  if (self.is(Kind::kString) && self.size > 0) return find_item(call.heap, self, integer_value(-1));
  const std::span<const Value> all = items_of(call.heap, self);
  return all.empty() ? undefined_value("an item of an empty list") : all.back();
}

Value list(const Call& call) {
  const std::span<const Value> all = items_of(call.heap, call.alone());
  return view_value(Kind::kList, all.data(), all.size());
}

Value reverse(const Call& call) {
  const bool text = call.alone().is(Kind::kString);
  const Value reversed = slice(call.heap, text ? call.self : list(call), {}, {}, integer_value(-1));
  return text || call.self.is(Kind::kGenerator) ? reversed : call.heap.generator(reversed.items());
}

Value batch(const Call& call) {
  const auto [count_value, filler] = call.bind({"linecount", "fill_with"}, 1);
  if (call.integer(count_value) < 1) raise_error({"batch needs a count of 1 or more"});
  const size_t count = count_value.integer;
  std::vector<Value> batches;
  for (std::span<const Value> rest = items_of(call.heap, call.self); !rest.empty();) {
    const size_t taken = std::min(count, rest.size());
    std::vector<Value> one(rest.begin(), rest.begin() + taken);
    while (!filler.is_absent_or_none() && one.size() < count) call.heap.push(one, filler);
    call.heap.push(batches, call.heap.row(Kind::kList, one));
    rest = rest.subspan(taken);
  }
  return call.heap.generator(batches);
}

Value length(const Call& call) { return integer_value(length_of(call.heap, call.alone())); }

constexpr NamedBuiltin kSequenceFilters[] = {
    {"length", length},
    {"count", length},
    {"list", list},
    {"first", first},
    {"last", last},
    {"reverse", reverse},
    {"items", items},
    {"join", join},
    {"map", map},
    {"select", select<true, false>},
    {"reject", select<false, false>},
    {"selectattr", select<true, true>},
    {"rejectattr", select<false, true>},
    {"sort", sort},
    {"dictsort", dictsort},
    {"unique", unique},
    {"min", extreme<Operator::kLess>},
    {"max", extreme<Operator::kGreater>},
    {"sum", sum},
    {"batch", batch},
};

}  // namespace

Builtin find_sequence_filter(std::string_view name) { return find_builtin(kSequenceFilters, name); }

}  // namespace keel::jinja
