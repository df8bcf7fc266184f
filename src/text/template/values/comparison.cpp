// Truth, equality, order and membership.
#include <algorithm>
#include <array>
#include <compare>

#include "text/template/values/characters.h"
#include "text/template/values/operations.h"

namespace keel::jinja {
namespace {

std::partial_ordering order_numbers(Value left, Value right) {
  if (left.is_whole() && right.is_whole()) return left.integer <=> right.integer;
  // A long double holds any 64-bit integer exactly.
  const auto exact = [](Value value) {
    return value.is_whole() ? static_cast<long double>(value.integer) : static_cast<long double>(value.real);
  };
  return exact(left) <=> exact(right);
}

std::partial_ordering order(Heap& heap, Value left, Value right) {
  if (left.is_number() && right.is_number()) return order_numbers(left, right);
  if (left.is(Kind::kString) && right.is(Kind::kString)) {
    heap.charge_scan(std::min(left.size, right.size));
    return left.text() <=> right.text();
  }
  if (left.kind != right.kind || !left.is_list_or_tuple()) {
    raise_error({"cannot tell whether ", describe(left), " is less or greater than ", describe(right)});
  }
  const Heap::Level level(heap);
  for (size_t i = 0; i < std::min(left.size, right.size); ++i) {
    if (!equal(heap, left.items()[i], right.items()[i]))
      return order(heap, left.items()[i], right.items()[i]);
  }
  return left.size <=> right.size;
}

bool contains(Heap& heap, Value container, Value item) {
  if (container.is(Kind::kString)) {
    if (!item.is(Kind::kString)) raise_error({"cannot look for ", describe(item), " in a string"});
    heap.charge_scan(container.size);
    return find_text(container.text(), item.text()) != kNone;
  }
  if ((container.is(Kind::kDict) || container.is(Kind::kKeys)) && !is_hashable(heap, item)) {
    raise_error({describe(item), " cannot be a key of a dict"});
  }
  if (container.is(Kind::kDict)) return find_entry(heap, container.entries(), item) != nullptr;
  if (!is_iterable(container)) raise_error({"cannot look for anything in ", describe(container)});
  const std::span<const Value> items = items_of(heap, container);
  for (size_t i = 0; i < items.size(); ++i) {
    if (!equal(heap, items[i], item)) continue;
    if (container.is(Kind::kGenerator)) container.as<Generator>().rest = items.subspan(i + 1);
    return true;
  }
  return false;
}

bool equal_containers(Heap& heap, Value left, Value right) {
  const Heap::Level level(heap);
  if (left.is(Kind::kDict)) {
    return std::ranges::all_of(left.entries(), [&](const Entry& entry) {
      const Entry* other = find_entry(heap, right.entries(), entry.key);
      return other != nullptr && equal(heap, entry.value, other->value);
    });
  }
  if (left.is(Kind::kKeys) || left.is(Kind::kItems)) {
    return std::ranges::all_of(left.items(), [&](Value item) { return contains(heap, right, item); });
  }
  return std::ranges::equal(left.items(), right.items(), [&](Value a, Value b) { return equal(heap, a, b); });
}

}  // namespace

std::string describe(Value value) {
  constexpr std::array kNames = {"nothing",
                                 "an undefined value",
                                 "none",
                                 "a boolean",
                                 "an integer",
                                 "a float",
                                 "a string",
                                 "a list",
                                 "a tuple",
                                 "a range",
                                 "a dict's keys",
                                 "a dict's values",
                                 "a dict's items",
                                 "a dict",
                                 "a generator (add |list)",
                                 "a namespace",
                                 "a loop",
                                 "a macro",
                                 "a function"};
  static_assert(kNames.size() == static_cast<size_t>(Kind::kFunction) + 1);
  std::string name = kNames[static_cast<size_t>(value.kind)];
  if (value.is(Kind::kUndefined) && value.size > 0) name.append(" (").append(value.text()).append(")");
  return name;
}

bool is_true(Value value) {
  if (value.is_whole()) return value.integer != 0;
  if (value.is(Kind::kFloat)) return value.real != 0;
  return value.kind >= Kind::kString && (value.is_object() || value.size > 0);
}

bool equal(Heap& heap, Value left, Value right) {
  heap.charge();
  if (left.is_number() && right.is_number()) return std::is_eq(order_numbers(left, right));
  if (left.kind != right.kind) return false;
  if (left.kind <= Kind::kNone) return true;
  if (left.is_object()) return left.object == right.object;
  if (left.size != right.size) return false;
  if (left.data == right.data) return true;
  if (left.is(Kind::kString)) {
    heap.charge_scan(left.size);
    return left.text() == right.text();
  }
  return !left.is(Kind::kValues) && equal_containers(heap, left, right);
}

bool compare(Heap& heap, Operator operation, Value left, Value right) {
  switch (operation) {
    case Operator::kEqual:
      return equal(heap, left, right);
    case Operator::kNotEqual:
      return !equal(heap, left, right);
    case Operator::kLess:
      return std::is_lt(order(heap, left, right));
    case Operator::kLessOrEqual:
      return std::is_lteq(order(heap, left, right));
    case Operator::kGreater:
      return std::is_gt(order(heap, left, right));
    case Operator::kGreaterOrEqual:
      return std::is_gteq(order(heap, left, right));
    default:
      return contains(heap, right, left) == (operation == Operator::kIn);
  }
}

void sort_by_key(Heap& heap, std::vector<Entry>& entries, bool reverse) {
  std::ranges::stable_sort(entries, [&](const Entry& a, const Entry& b) {
    heap.charge();
    return std::is_lt(reverse ? order(heap, b.key, a.key) : order(heap, a.key, b.key));
  });
}

}  // namespace keel::jinja
