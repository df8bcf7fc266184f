// The interpreter's expressions and calls.
#include <algorithm>

#include "text/template/interpreter.h"

namespace keel::jinja {

using enum Expression::Form;

Value Interpreter::evaluate(const Expression& expression) {
  if (expression.form == kConstant) return expression.constant;
  if (expression.form != kName) return evaluate_compound(expression);
  heap_.charge(expression.place.hops);
  const Value value = variable(expression.place);
  return value.given() ? value : undefined_value(expression.name);
}

Value Interpreter::evaluate_compound(const Expression& expression) {
  const Heap::Level level(heap_);
  const auto operand = [&](size_t index) {
    const Value value = evaluate(*expression.operands[index]);
    heap_.line = expression.line;
    return value;
  };
  switch (expression.form) {
    case kCaptured:
      return captured_;
    case kList:
    case kTuple:
    case kDict:
      return evaluate_collection(expression);
    case kAttribute:
      return get_attribute(heap_, operand(0), expression.name);
    case kItem: {
      const Value container = operand(0);
      return get_item(heap_, container, operand(1));
    }
    case kSlice: {
      const std::array parts = {operand(0), operand(1), operand(2), operand(3)};
      return slice(heap_, parts[0], parts[1], parts[2], parts[3]);
    }
    case kSigned: {
      const Value number = operand(0);
      if (!number.is_number()) raise_error({"cannot put a sign before ", describe(number)});
      const int64_t sign = expression.operators[0] == Operator::kAdd ? 1 : -1;
      return calculate(heap_, Operator::kMultiply, number, integer_value(sign));
    }
    case kNot:
      return bool_value(!is_true(operand(0)));
    case kAnd:
    case kOr: {
      const Value left = operand(0);
      return is_true(left) == (expression.form == kOr) ? left : operand(1);
    }
    case kArithmetic: {
      const Value left = operand(0);
      return calculate(heap_, expression.operators[0], left, operand(1));
    }
    case kComparison:
      return evaluate_comparison(expression);
    case kConditional:
      return operand(is_true(operand(0)) ? 1 : 2);
    default:
      return evaluate_call(expression);
  }
}

Value Interpreter::evaluate_collection(const Expression& expression) {
  const size_t count = expression.operands.size();
  Value* items = heap_.slots(count);
  for (size_t i = 0; i < count; ++i) items[i] = evaluate(*expression.operands[i]);
  if (expression.form != kDict) {
    return view_value(expression.form == kList ? Kind::kList : Kind::kTuple, items, count);
  }
  heap_.line = expression.line;
  std::vector<Entry> entries;
  for (size_t i = 0; i < count; i += 2) set_entry(heap_, entries, items[i], items[i + 1]);
  return heap_.dict(entries);
}

Value Interpreter::evaluate_comparison(const Expression& expression) {
  Value left = evaluate(*expression.operands[0]);
  for (size_t i = 0; i < expression.operators.size(); ++i) {
    const Value right = evaluate(*expression.operands[i + 1]);
    heap_.line = expression.line;
    heap_.charge();
    if (!compare(heap_, expression.operators[i], left, right)) return bool_value(false);
    left = right;
  }
  return bool_value(true);
}

Value Interpreter::evaluate_call(const Expression& expression, Value caller) {
  const Value subject = evaluate(*expression.operands[0]);
  std::vector<Value> positional;
  std::vector<Entry> named;
  const auto add_named = [&](Value name, Value value) {
    if (!name.is(Kind::kString)) raise_error({describe(name), " cannot name an argument"});
    if (find_entry(heap_, named, name) != nullptr)
      raise_error({"the argument \"", name.text(), "\" is given twice"});
    named.push_back({name, value});
  };
  for (const Expression* argument : std::span(expression.operands).subspan(1)) {
    if (argument->form == kNamed) {
      add_named(string_value(argument->name), evaluate(*argument->operands[0]));
    } else if (argument->form == kSpread) {
      for (const Value item : items_of(heap_, evaluate(*argument->operands[0]))) heap_.push(positional, item);
    } else if (argument->form == kSpreadNamed) {
      const Value dict = evaluate(*argument->operands[0]);
      if (!dict.is(Kind::kDict)) raise_error({"** needs a dict, not ", describe(dict)});
      for (const Entry& entry : dict.entries()) add_named(entry.key, entry.value);
    } else {
      heap_.push(positional, evaluate(*argument));
    }
  }
  if (caller.given()) add_named(string_value("caller"), caller);
  heap_.line = expression.line;
  heap_.charge(4);  // a call costs about as much as that many plain steps

  if (expression.form != kCall) {
    if (expression.builtin == nullptr) {
      refuse_builtin(expression.form == kFilter ? "filter" : "test", expression.name);
    }
    return expression.builtin({heap_, expression.name, subject, positional, named});
  }
  if (subject.is(Kind::kMacro)) {
    const Macro& macro = subject.as<Macro>();
    const bool is_body = macro.definition->form == Statement::Form::kCallBlock;
    return call_macro(macro,
                      {heap_, is_body ? "caller" : macro.definition->name->name, {}, positional, named});
  }
  if (!subject.is(Kind::kFunction)) raise_error({"cannot call ", describe(subject)});
  const BoundBuiltin& bound = subject.as<BoundBuiltin>();
  if (bound.function == nullptr) refuse_builtin(bound.self.given() ? "method" : "function", bound.name);
  return bound.function({heap_, bound.name, bound.self, positional, named});
}

Value Interpreter::call_macro(const Macro& macro, const Call& call) {
  if (++macro_depth_ > kMaxMacroDepth) {
    raise_error({"macros call each other more than ", std::to_string(kMaxMacroDepth), " deep; check that ",
                 call.name, " comes to an end"});
  }
  const Statement& definition = *macro.definition;
  const Frame* calling = std::exchange(frame_, new_frame(definition.frame_slots, macro.frame));
  start(definition.body);
  bind_parameters(definition, call);
  capture(definition.body.statements);
  frame_ = calling;
  --macro_depth_;
  return captured_;
}

// The parameters have the frame's first slots.
void Interpreter::bind_parameters(const Statement& macro, const Call& call) {
  Value* slots = frame_->slots;
  const size_t count = macro.targets.size();
  const size_t filled = std::min(count, call.positional.size());
  std::copy_n(call.positional.begin(), filled, slots);
  if (macro.varargs_slot != kNoSlot) {
    slots[macro.varargs_slot] = heap_.row(Kind::kTuple, call.positional.subspan(filled));
  } else if (call.positional.size() > count) {
    raise_error({call.name, " takes at most ", std::to_string(count), " arguments"});
  }
  std::vector<Entry> others;
  for (const Entry& entry : call.named) {
    heap_.charge(count);
    size_t index = filled;
    while (index < count && macro.targets[index]->name != entry.key.text()) ++index;
    if (index < count) {
      slots[index] = entry.value;
    } else if (entry.key.text() == "caller" && macro.caller_slot != kNoSlot) {
      slots[macro.caller_slot] = entry.value;
    } else if (macro.kwargs_slot != kNoSlot) {
      others.push_back(entry);
    } else {
      raise_error({call.name, " has no free argument named \"", entry.key.text(), "\""});
    }
  }
  if (macro.kwargs_slot != kNoSlot) slots[macro.kwargs_slot] = heap_.dict(others);
  for (size_t i = filled; i < count; ++i) {
    if (!slots[i].given() && macro.values[i] != nullptr) slots[i] = evaluate(*macro.values[i]);
  }
}

}  // namespace keel::jinja
