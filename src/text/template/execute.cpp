// The interpreter's statements.
#include "text/template/interpreter.h"

namespace keel::jinja {

using enum Statement::Form;

class Interpreter::ForLoop final : public Loop {
 public:
  ForLoop(Interpreter& interpreter, const Statement& statement, std::span<const Value> items)
      : interpreter_(interpreter), statement_(statement), frame_(interpreter.frame_), items_(items) {
    if (statement.condition != nullptr) {
      untested_ = items;
      accepted_ = interpreter.heap_.slots(items.size());
      items_ = {};
    }
  }

  const Value* item(size_t position) override {
    while (position >= items_.size() && !untested_.empty()) test_next();
    return position < items_.size() ? &items_[position] : nullptr;
  }

  size_t length() override {
    while (!untested_.empty()) test_next();
    return items_.size();
  }

 private:
  void test_next() {
    const Heap::Level level(interpreter_.heap_);
    const Value candidate = untested_.front();
    untested_ = untested_.subspan(1);
    const Frame* asking = std::exchange(interpreter_.frame_, frame_);
    interpreter_.start(statement_.condition_scope);
    interpreter_.assign(*statement_.targets[1], candidate);
    if (is_true(interpreter_.evaluate(*statement_.condition))) {
      accepted_[items_.size()] = candidate;
      items_ = {accepted_, items_.size() + 1};
    }
    interpreter_.frame_ = asking;
  }

  Interpreter& interpreter_;
  const Statement& statement_;
  const Frame* frame_;
  std::span<const Value> items_;
  std::span<const Value> untested_;
  Value* accepted_ = nullptr;
};

std::string Interpreter::render(const Program& program) {
  frame_ = new_frame(program.frame_slots, nullptr);
  start(program.body);
  execute(program.body.statements);
  return std::move(out_);
}

const Interpreter::Frame* Interpreter::new_frame(uint32_t slots, const Frame* outer) {
  return heap_.make<Frame>(heap_.slots(slots), outer);
}

void Interpreter::start(const Scope& scope) {
  using From = Scope::Start::From;
  heap_.charge(1 + scope.starts.size());
  for (const Scope::Start& start : scope.starts) {
    frame_->slots[start.slot] = start.from == From::kInput   ? inputs_[start.input]
                                : start.from == From::kOuter ? variable(start.outer)
                                                             : Value();
  }
}

void Interpreter::assign(const Expression& target, Value value) {
  if (target.form == Expression::Form::kName) {
    variable(target.place) = value;
    return;
  }
  heap_.line = target.line;
  if (target.form == Expression::Form::kAttribute) {
    return set_attribute(heap_, evaluate(*target.operands[0]), target.name, value);
  }
  const std::span<const Value> items = items_of(heap_, value);
  if (items.size() != target.operands.size()) {
    raise_error({"cannot unpack ", std::to_string(items.size()), " values into ",
                 std::to_string(target.operands.size()), " names"});
  }
  heap_.charge(items.size());
  for (size_t i = 0; i < items.size(); ++i) assign(*target.operands[i], items[i]);
}

Interpreter::Flow Interpreter::capture(const std::vector<Statement*>& statements) {
  // The text is written after the output so far and then cut off, so all open captures share one limit.
  const size_t offset = out_.size();
  const Flow flow = execute(statements);
  captured_ = heap_.string(std::string_view(out_).substr(offset));
  out_.resize(offset);
  return flow;
}

Interpreter::Flow Interpreter::execute(const std::vector<Statement*>& statements) {
  const Heap::Level level(heap_);
  for (const Statement* statement : statements) {
    if (const Flow flow = execute(*statement); flow != Flow::kOn) return flow;
  }
  return Flow::kOn;
}

Interpreter::Flow Interpreter::execute(const Statement& statement) {
  heap_.line = statement.line;
  heap_.charge();
  switch (statement.form) {
    case kPrint: {
      const Value value = evaluate(*statement.values[0]);
      heap_.line = statement.line;
      print(value);
      return Flow::kOn;
    }
    case kIf: {
      size_t branch = 0;
      while (branch < statement.values.size() && !is_true(evaluate(*statement.values[branch]))) ++branch;
      heap_.charge(branch);
      return execute(statement.branches[branch]);
    }
    case kSet:
      assign(*statement.targets[0], evaluate(*statement.values[0]));
      return Flow::kOn;
    case kFor:
      return execute_loop(statement);
    case kMacro:
      assign(*statement.name, object_value(Kind::kMacro, heap_.make<Macro>(&statement, frame_)));
      return Flow::kOn;
    case kCallBlock:
      print(
          evaluate_call(*statement.name, object_value(Kind::kMacro, heap_.make<Macro>(&statement, frame_))));
      return Flow::kOn;
    case kBreak:
      return Flow::kBreak;
    case kContinue:
      return Flow::kContinue;
    default:
      return execute_block(statement);
  }
}

Interpreter::Flow Interpreter::execute_loop(const Statement& statement) {
  const Value source = evaluate(*statement.values[0]);
  heap_.line = statement.line;
  Loop* loop = heap_.make<ForLoop>(*this, statement, items_of(heap_, source));
  bool completed = false;  // Jinja runs `else` unless some turn reached the end of the body
  for (size_t index = 0; const Value* item = loop->item(index); ++index) {
    loop->index = index;
    start(statement.body);
    if (statement.loop_slot != kNoSlot) frame_->slots[statement.loop_slot] = object_value(Kind::kLoop, loop);
    assign(*statement.targets[0], *item);
    const Flow flow = execute(statement.body.statements);
    if (flow == Flow::kBreak) break;
    completed = completed || flow == Flow::kOn;
  }
  if (completed) return Flow::kOn;
  start(statement.otherwise);
  return execute(statement.otherwise.statements);
}

Interpreter::Flow Interpreter::execute_block(const Statement& statement) {
  start(statement.body);
  if (statement.form == kWith) {
    heap_.charge(statement.targets.size());
    for (size_t i = 0; i < statement.targets.size(); ++i) {
      assign(*statement.targets[i], evaluate(*statement.values[i]));
    }
    return execute(statement.body.statements);
  }
  if (const Flow flow = capture(statement.body.statements); flow != Flow::kOn) return flow;
  const Value value = evaluate(*statement.values[0]);
  if (statement.form == kSetBlock) {
    assign(*statement.targets[0], value);
  } else {
    if (!value.is(Kind::kString)) raise_error({"a filter block must give a string, not ", describe(value)});
    print(value);
  }
  return Flow::kOn;
}

}  // namespace keel::jinja
