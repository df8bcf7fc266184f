// Jinja's tests: what follows `is`.
#include "text/template/builtins/builtins.h"

namespace keel::jinja {
namespace {

template <Kind... Kinds>
Value has_kind(const Call& call) {
  const Value self = call.alone();
  return bool_value((self.is(Kinds) || ...));
}

template <bool Truth>
Value is_constant(const Call& call) {
  return bool_value(call.alone().is(Kind::kBool) && is_true(call.self) == Truth);
}

template <Operator Operation>
Value compares(const Call& call) {
  return bool_value(compare(call.heap, Operation, call.self, call.bind({"other"}, 1)[0]));
}

Value leaves(const Call& call, Value divisor, int64_t remainder) {
  return bool_value(equal(call.heap, calculate(call.heap, Operator::kModulo, call.self, divisor),
                          integer_value(remainder)));
}

template <int Remainder>
Value has_parity(const Call& call) {
  call.alone();
  return leaves(call, integer_value(2), Remainder);
}

Value divisible(const Call& call) { return leaves(call, call.bind({"num"}, 1)[0], 0); }

template <bool Upper>
Value in_case(const Call& call) {
  return call_string_method(call, Upper ? "isupper" : "islower", to_string(call.heap, call.alone()), {});
}

Value same_as(const Call& call) {
  const Value self = call.self;
  const auto [other] = call.bind({"other"}, 1);
  if (self.kind != other.kind || self.is(Kind::kUndefined)) return bool_value(false);
  if (self.kind < Kind::kString || self.is_object()) return bool_value(equal(call.heap, self, other));
  return bool_value(self.data == other.data && self.size == other.size);
}

template <Builtin (*Find)(std::string_view)>
Value names_one(const Call& call) {
  return bool_value(call.alone().is(Kind::kString) && Find(call.self.text()) != nullptr);
}

Value defined(const Call& call) { return bool_value(!call.alone().is(Kind::kUndefined)); }
Value iterable(const Call& call) {
  return bool_value(is_iterable(call.alone()) || call.self.is(Kind::kLoop));
}
Value is_escaped(const Call& call) { return bool_value(call.alone().safe); }

using enum Kind;
using enum Operator;

constexpr NamedBuiltin kTests[] = {
    {"defined", defined},
    {"undefined", has_kind<kUndefined>},
    {"none", has_kind<kNone>},
    {"string", has_kind<kString>},
    {"mapping", has_kind<kDict>},
    {"iterable", iterable},
    {"sequence", has_kind<kUndefined, kString, kList, kTuple, kRange, kDict>},
    {"boolean", has_kind<kBool>},
    {"true", is_constant<true>},
    {"false", is_constant<false>},
    {"number", has_kind<kBool, kInteger, kFloat>},
    {"integer", has_kind<kInteger>},
    {"float", has_kind<kFloat>},
    {"callable", has_kind<kUndefined, kLoop, kMacro, kFunction>},
    {"equalto", compares<kEqual>},
    {"eq", compares<kEqual>},
    {"==", compares<kEqual>},
    {"ne", compares<kNotEqual>},
    {"!=", compares<kNotEqual>},
    {"lessthan", compares<kLess>},
    {"lt", compares<kLess>},
    {"<", compares<kLess>},
    {"le", compares<kLessOrEqual>},
    {"<=", compares<kLessOrEqual>},
    {"greaterthan", compares<kGreater>},
    {"gt", compares<kGreater>},
    {">", compares<kGreater>},
    {"ge", compares<kGreaterOrEqual>},
    {">=", compares<kGreaterOrEqual>},
    {"in", compares<kIn>},
    {"even", has_parity<0>},
    {"odd", has_parity<1>},
    {"divisibleby", divisible},
    {"lower", in_case<false>},
    {"upper", in_case<true>},
    {"sameas", same_as},
    {"escaped", is_escaped},
    {"filter", names_one<find_filter>},
    {"test", names_one<find_test>},
};

}  // namespace

Builtin find_test(std::string_view name) { return find_builtin(kTests, name); }

}  // namespace keel::jinja
