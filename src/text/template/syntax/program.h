// A parsed template.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "text/template/builtins/builtins.h"

namespace keel::jinja {

// Where a variable lives. The template and each call of a macro have a frame of slots.
struct Place {
  uint32_t hops = 0;  // frames outward
  uint32_t slot = 0;
};

struct Expression {
  enum class Form : uint8_t {
    kConstant,
    kName,
    kCaptured,  // the text of the block that is being filtered
    kList,
    kTuple,
    kDict,         // keys and values in turn
    kAttribute,    // operand.name
    kItem,         // operand, key
    kSlice,        // operand, start, stop, step
    kCall,         // callee, arguments...
    kFilter,       // operand, arguments...
    kTest,         // operand, arguments...
    kNamed,        // an argument: name=operand
    kSpread,       // an argument: *operand
    kSpreadNamed,  // an argument: **operand
    kSigned,       // the operator is + or -
    kNot,
    kAnd,
    kOr,
    kArithmetic,
    kComparison,   // a chain, with an operator between each two operands
    kConditional,  // condition, result if true, result if false
  };

  Form form;
  int line;
  int depth = 1;
  std::vector<Expression*> operands;
  std::vector<Operator> operators;
  std::string_view name;
  Value constant;
  Builtin builtin = nullptr;  // null for an unknown filter or test, which is refused if it is reached
  Place place;
};

struct Statement;

// Statements with variables of their own.
struct Scope {
  // What a slot holds on entry.
  struct Start {
    enum class From : uint8_t { kUndefined, kOuter, kInput };
    uint32_t slot;
    From from;
    Place outer;
    uint32_t input;  // an index into Program::inputs
  };

  std::vector<Statement*> statements;
  std::vector<Start> starts;
};

inline constexpr uint32_t kNoSlot = ~uint32_t{0};

struct Statement {
  enum class Form : uint8_t {
    kPrint,      // values[0]
    kIf,         // a branch for each of the values, and one for else
    kFor,        // targets[0] in values[0], with `condition` and `otherwise`
    kSet,        // targets[0] = values[0]
    kSetBlock,   // the same, where values[0] filters the body's text
    kFilter,     // prints values[0], which filters the body's text
    kWith,       // each target = its value, within the body
    kMacro,      // `name` holds it; the targets are parameters and the values their defaults, or null
    kCallBlock,  // the same, but `name` is a call that gets it as `caller`
    kBreak,
    kContinue,
  };

  Form form;
  int line;
  std::vector<Expression*> targets;
  std::vector<Expression*> values;
  std::vector<std::vector<Statement*>> branches;
  Scope body;

  // A loop's condition runs ahead of its body, so it has its own copy of the target, in targets[1].
  Expression* condition = nullptr;
  Scope condition_scope;
  Scope otherwise;
  uint32_t loop_slot = kNoSlot;

  Expression* name = nullptr;
  uint32_t frame_slots = 0;
  uint32_t varargs_slot = kNoSlot;
  uint32_t kwargs_slot = kNoSlot;
  uint32_t caller_slot = kNoSlot;
};

struct Program {
  std::string place;
  Scope body;
  uint32_t frame_slots = 0;
  std::vector<std::string_view> inputs;  // the names that are looked up among the caller's variables

  // What the nodes point to.
  std::deque<Expression> expressions;
  std::deque<Statement> statements;
  std::deque<std::string> strings;
};

// Fills in `program`, but for its places.
void parse_program(std::string_view source, Program& program);
// Gives each variable its place, by Jinja's rules of scope.
void resolve_names(Program& program);

}  // namespace keel::jinja
