// The operators that give a new value.
#include <algorithm>
#include <array>
#include <cmath>

#include "text/template/values/operations.h"

namespace keel::jinja {
namespace {

using enum Operator;

[[noreturn]] void refuse_overflow() { raise_error({"integers of more than 64 bits are not supported"}); }

int64_t product(int64_t left, int64_t right) {
  int64_t result = 0;
  if (__builtin_mul_overflow(left, right, &result)) refuse_overflow();
  return result;
}

int64_t calculate_integers(Operator operation, int64_t left, int64_t right) {
  int64_t result = 1;
  switch (operation) {
    case kAdd:
      if (__builtin_add_overflow(left, right, &result)) refuse_overflow();
      return result;
    case kSubtract:
      if (__builtin_sub_overflow(left, right, &result)) refuse_overflow();
      return result;
    case kMultiply:
      return product(left, right);
    case kPower:
      for (; right > 0; right /= 2) {
        if (right % 2 == 1) result = product(result, left);
        if (right > 1) left = product(left, left);
      }
      return result;
    default:
      if (right == -1) return operation == kModulo ? 0 : product(left, -1);
      const bool rounded_up = left % right != 0 && (left < 0) != (right < 0);
      if (operation == kModulo) return left % right + (rounded_up ? right : 0);
      return left / right - (rounded_up ? 1 : 0);
  }
}

double calculate_floats(Operator operation, double left, double right) {
  switch (operation) {
    case kAdd:
      return left + right;
    case kSubtract:
      return left - right;
    case kMultiply:
      return left * right;
    case kDivide:
      return left / right;
    case kPower: {
      const double power = std::pow(left, right);
      if (!std::isfinite(power) && std::isfinite(left) && std::isfinite(right)) {
        raise_error({"this power is too large, or is not a real number"});
      }
      return power;
    }
    default:
      const double rest = std::fmod(left, right);
      const bool rounded_up = rest != 0 && (rest < 0) != (right < 0);
      if (operation == kModulo) return std::copysign(rounded_up ? rest + right : rest, right);
      const double quotient = std::nearbyint((left - rest) / right - (rounded_up ? 1 : 0));
      return quotient == 0 ? std::copysign(0.0, left / right) : quotient;
  }
}

Value repeat(Heap& heap, Value value, int64_t times) {
  if (value.is(Kind::kString)) {
    std::string text;
    heap.append_repeated(text, value.text(), times);
    return heap.string(text, value.safe);
  }
  if (times <= 0 || value.size == 0) return heap.row(value.kind, {});
  Heap::check_item_count(times);
  Value* items = heap.slots(times * value.size);
  for (int64_t i = 0; i < times; ++i) std::ranges::copy(value.items(), items + i * value.size);
  return view_value(value.kind, items, times * value.size);
}

Value join_strings(Heap& heap, Value left, Value right, bool safe) {
  Value joined = heap.join(left, right);
  joined.safe = safe;
  return joined;
}

}  // namespace

int64_t truncate_to_integer(double real) {
  if (!(real >= -0x1p63 && real < 0x1p63)) refuse_overflow();
  return static_cast<int64_t>(real);
}

Value calculate(Heap& heap, Operator operation, Value left, Value right) {
  if (operation == kConcatenate) {
    return join_strings(heap, to_string(heap, left), to_string(heap, right), false);
  }
  if (operation == kAdd && left.kind == right.kind) {
    if (left.is_list_or_tuple()) return heap.join(left, right);
    if (left.is(Kind::kString)) {
      if (left.safe || right.safe) return join_strings(heap, escape(heap, left), escape(heap, right), true);
      return heap.join(left, right);
    }
  }
  if (left.is_number() && right.is_number()) {
    if (operation >= kDivide && operation <= kModulo && right.number() == 0)
      raise_error({"division by zero"});
    if (left.is_whole() && right.is_whole() && operation != kDivide &&
        (operation != kPower || right.integer >= 0)) {
      return integer_value(calculate_integers(operation, left.integer, right.integer));
    }
    return float_value(calculate_floats(operation, left.number(), right.number()));
  }
  if (operation == kMultiply) {
    const auto repeats = [](Value value) { return value.is(Kind::kString) || value.is_list_or_tuple(); };
    if (repeats(left) && right.is_whole()) return repeat(heap, left, right.integer);
    if (repeats(right) && left.is_whole()) return repeat(heap, right, left.integer);
  }
  if (operation == kModulo && left.is(Kind::kString)) return format_with_percent(heap, left, right);
  constexpr std::array kSigns = {"+", "-", "*", "/", "//", "%", "**"};
  raise_error({"cannot apply ", kSigns[static_cast<size_t>(operation)], " to ", describe(left), " and ",
               describe(right)});
}

}  // namespace keel::jinja
