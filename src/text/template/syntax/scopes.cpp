// Jinja's rules of scope. An assignment never reaches an outer scope: it makes a variable of its own, which
// starts as a copy of the outer one at each entry, such as each turn of a loop. An `if` has no scope.
#include <unordered_map>

#include "text/template/syntax/program.h"

namespace keel::jinja {
namespace {

using From = Scope::Start::From;

struct Frame {
  uint32_t& slots;
  uint32_t level;
};

struct Inputs {
  std::vector<std::string_view>& names;
  std::unordered_map<std::string_view, uint32_t> indices;
};

class Resolver {
 public:
  Resolver(Scope& scope, Frame frame, Inputs& inputs, Resolver* outer)
      : scope_(scope), frame_(frame), inputs_(inputs), outer_(outer) {}

  // Inner scopes come last, since they see every variable of this one, wherever it is set.
  void run() {
    visit(scope_.statements, false);
    for (Statement* statement : inner_) enter(*statement);
  }

 private:
  struct Variable {
    uint32_t slot;
    bool read = false;
  };

  Resolver inner(Scope& scope) { return {scope, frame_, inputs_, this}; }

  std::optional<Place> find(std::string_view name) {
    for (Resolver* resolver = this; resolver != nullptr; resolver = resolver->outer_) {
      const auto found = resolver->variables_.find(name);
      if (found == resolver->variables_.end()) continue;
      found->second.read = true;
      return Place{frame_.level - resolver->frame_.level, found->second.slot};
    }
    return std::nullopt;
  }

  Place declare(std::string_view name) {
    const auto [found, fresh] = variables_.try_emplace(name, Variable{frame_.slots});
    if (fresh) ++frame_.slots;
    return {0, found->second.slot};
  }

  Place start(std::string_view name, From from, Place outer = {}) {
    uint32_t input = 0;
    if (from == From::kInput) {
      input = inputs_.indices.try_emplace(name, inputs_.names.size()).first->second;
      if (input == inputs_.names.size()) inputs_.names.push_back(name);
    }
    const Place place = declare(name);
    scope_.starts.push_back({place.slot, from, outer, input});
    return place;
  }

  uint32_t slot_if_read(std::string_view name) const {
    const Variable& variable = variables_.at(name);
    return variable.read ? variable.slot : kNoSlot;
  }

  // In a branch, an unknown filter or test is refused only if it is reached.
  void read(Expression& expression, bool in_branch) {
    using enum Expression::Form;
    if (expression.form == kName) {
      const std::optional<Place> found = find(expression.name);
      expression.place = found ? *found : start(expression.name, From::kInput);
    }
    if ((expression.form == kFilter || expression.form == kTest) && expression.builtin == nullptr &&
        !in_branch) {
      refuse_builtin(expression.form == kFilter ? "filter" : "test", expression.name, expression.line);
    }
    for (Expression* operand : expression.operands)
      read(*operand, in_branch || expression.form == kConditional);
  }

  void write(Expression& target, bool in_branch) {
    if (target.form == Expression::Form::kAttribute) return read(*target.operands[0], in_branch);
    for (Expression* part : target.operands) write(*part, in_branch);
    if (target.form != Expression::Form::kName) return;
    if (variables_.contains(target.name)) {
      target.place = declare(target.name);
    } else if (const std::optional<Place> outer = find(target.name)) {
      target.place = start(target.name, From::kOuter, *outer);
    } else {
      target.place = start(target.name, in_branch ? From::kInput : From::kUndefined);
    }
  }

  void declare_parameter(Expression& target) {
    for (Expression* part : target.operands) declare_parameter(*part);
    if (target.form == Expression::Form::kName) target.place = declare(target.name);
  }

  void visit(const std::vector<Statement*>& statements, bool in_branch) {
    using enum Statement::Form;
    for (Statement* statement : statements) {
      const Statement::Form form = statement->form;
      if (form == kPrint || form == kIf || form == kFor || form == kSet || form == kWith) {
        for (Expression* value : statement->values) read(*value, in_branch || form == kIf);
      }
      for (const std::vector<Statement*>& branch : statement->branches) visit(branch, true);
      if (form == kSet || form == kSetBlock) write(*statement->targets[0], in_branch);
      if (form == kMacro) write(*statement->name, in_branch);
      if (form == kCallBlock) read(*statement->name, in_branch);
      if (form == kFor || (form >= kSetBlock && form <= kCallBlock)) inner_.push_back(statement);
    }
  }

  void enter(Statement& statement) {
    using enum Statement::Form;
    if (statement.form == kMacro || statement.form == kCallBlock) return enter_macro(statement);
    if (statement.form == kFor) return enter_loop(statement);
    Resolver body = inner(statement.body);
    if (statement.form == kWith) {
      for (Expression* target : statement.targets) body.declare_parameter(*target);
    }
    body.run();
    if (statement.form == kSetBlock || statement.form == kFilter) body.read(*statement.values[0], false);
  }

  void enter_loop(Statement& loop) {
    if (loop.condition != nullptr) {
      Resolver condition = inner(loop.condition_scope);
      condition.declare_parameter(*loop.targets[1]);
      condition.read(*loop.condition, false);
    }
    Resolver body = inner(loop.body);
    body.declare("loop");
    body.declare_parameter(*loop.targets[0]);
    body.run();
    loop.loop_slot = body.slot_if_read("loop");
    inner(loop.otherwise).run();
  }

  void enter_macro(Statement& macro) {
    Resolver body(macro.body, {macro.frame_slots, frame_.level + 1}, inputs_, this);
    for (Expression* parameter : macro.targets) {
      if (body.variables_.contains(parameter->name)) {
        raise_error({"the parameter \"", parameter->name, "\" is named twice"}, macro.line);
      }
      body.declare_parameter(*parameter);
    }
    const std::array<std::pair<std::string_view, uint32_t*>, 3> special = {
        {{"varargs", &macro.varargs_slot}, {"kwargs", &macro.kwargs_slot}, {"caller", &macro.caller_slot}}};
    for (const auto& [name, slot] : special) body.declare(name);
    for (Expression* value : macro.values) {
      if (value != nullptr) body.read(*value, false);
    }
    body.run();
    for (const auto& [name, slot] : special) {
      if (body.declare(name).slot >= macro.targets.size()) *slot = body.slot_if_read(name);
    }
  }

  Scope& scope_;
  Frame frame_;
  Inputs& inputs_;
  Resolver* outer_;
  std::unordered_map<std::string_view, Variable> variables_;
  std::vector<Statement*> inner_;
};

}  // namespace

void resolve_names(Program& program) {
  Inputs inputs{program.inputs};
  Resolver(program.body, {program.frame_slots, 0}, inputs, nullptr).run();
}

}  // namespace keel::jinja
