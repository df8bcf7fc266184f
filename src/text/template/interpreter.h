// Renders a parsed template. evaluate.cpp has its expressions, and execute.cpp its statements.
#pragma once

#include "text/template/syntax/program.h"

namespace keel::jinja {

class Interpreter {
 public:
  // `inputs` has a value for each of the program's.
  Interpreter(Heap& heap, std::span<const Value> inputs) : heap_(heap), inputs_(inputs) {}

  std::string render(const Program& program);

 private:
  enum class Flow : uint8_t { kOn, kBreak, kContinue };

  struct Frame {
    Value* slots;
    const Frame* outer;
  };

  struct Macro {
    const Statement* definition;
    const Frame* frame;
  };

  class ForLoop;  // NOLINT(cppcoreguidelines-virtual-class-destructor): final, and never deleted

  Value& variable(Place place) const {
    const Frame* frame = frame_;
    for (uint32_t hop = 0; hop < place.hops; ++hop) frame = frame->outer;
    return frame->slots[place.slot];
  }

  Value evaluate(const Expression& expression);
  Value evaluate_compound(const Expression& expression);
  Value evaluate_collection(const Expression& expression);
  Value evaluate_comparison(const Expression& expression);
  // `caller` is the body of a call block.
  Value evaluate_call(const Expression& expression, Value caller = {});
  Value call_macro(const Macro& macro, const Call& call);
  void bind_parameters(const Statement& macro, const Call& call);

  const Frame* new_frame(uint32_t slots, const Frame* outer);
  void start(const Scope& scope);
  void assign(const Expression& target, Value value);
  void print(Value value) { append_str(heap_, out_, value); }
  Flow execute(const std::vector<Statement*>& statements);
  Flow execute(const Statement& statement);
  Flow execute_loop(const Statement& statement);
  Flow execute_block(const Statement& statement);
  // Leaves the statements' text in captured_ instead of printing it.
  Flow capture(const std::vector<Statement*>& statements);

  Heap& heap_;
  std::span<const Value> inputs_;
  const Frame* frame_ = nullptr;
  int macro_depth_ = 0;
  std::string out_;
  Value captured_;
};

}  // namespace keel::jinja
