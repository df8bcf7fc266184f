// Reads a template's tags and their bodies.
#include <algorithm>

#include "text/template/syntax/expression_parser.h"

namespace keel::jinja {
namespace {

using enum Statement::Form;

class StatementParser {
 public:
  StatementParser(std::string_view source, Program& program) : program_(program), in_(source, program) {}

  // Stops before the name of a tag among `enders`, the last of which closes `opener`.
  std::vector<Statement*> statements(const Statement* opener,
                                     std::initializer_list<std::string_view> enders) {
    const ExpressionParser::Level level(in_);
    if (opener != nullptr) {
      in_.accept(":");
      in_.expect("%}");
    }
    const std::string_view closer = opener == nullptr ? "" : std::rbegin(enders)[0];
    std::vector<Statement*> all;
    while (in_.peek().kind != TokenKind::kEnd) {
      const Token& token = in_.next();
      if (token.kind == TokenKind::kSign && token.text == "{%" &&
          std::ranges::any_of(enders, [&](std::string_view ender) { return in_.sees(ender); })) {
        return all;
      }
      Statement& statement = *all.emplace_back(&program_.statements.emplace_back());
      statement.form = kPrint;
      statement.line = token.line;
      if (token.kind == TokenKind::kText) {
        statement.values.push_back(in_.make_constant(string_value(in_.keep(token.text))));
      } else if (token.text == "{{") {
        statement.values.push_back(in_.tuple());
        in_.expect("}}");
      } else {
        read_tag(statement, closer);
        in_.expect("%}");
      }
    }
    if (opener != nullptr)
      raise_error({"this block is not closed; end it with {% ", closer, " %}"}, opener->line);
    return all;
  }

 private:
  void read_tag(Statement& statement, std::string_view closer) {
    const std::string_view tag = in_.expect_name();
    if (tag == "if") return read_if(statement);
    if (tag == "for") return read_for(statement);
    if (tag == "set") return read_set(statement);
    if (tag == "with") return read_with(statement);
    if (tag == "macro" || tag == "call") return read_macro(statement, tag == "call");
    if (tag == "filter") {
      statement.form = kFilter;
      statement.values.push_back(filters(in_.filter(in_.make(Expression::Form::kCaptured))));
      return read_body(statement, "endfilter");
    }
    if (tag == "generation") {
      statement.form = kWith;  // it only marks text, so all that is left is its scope
      return read_body_outside_loops(statement, "endgeneration");
    }
    if (tag == "break" || tag == "continue") {
      if (!in_loop_) raise_error({"{% ", tag, " %} has no loop to leave"}, statement.line);
      statement.form = tag == "break" ? kBreak : kContinue;
      return;
    }
    if (!tag.starts_with("end") && tag != "else" && tag != "elif") refuse_builtin("tag", tag, statement.line);
    if (closer.empty()) raise_error({"{% ", tag, " %} belongs to no open block"}, statement.line);
    raise_error({"expected {% ", closer, " %} but found {% ", tag, " %}"}, statement.line);
  }

  void read_body(Statement& statement, std::string_view closer) {
    statement.body.statements = statements(&statement, {closer});
    in_.next();
  }

  void read_body_outside_loops(Statement& statement, std::string_view closer) {
    const bool in_loop = std::exchange(in_loop_, false);
    read_body(statement, closer);
    in_loop_ = in_loop;
  }

  void read_if(Statement& statement) {
    statement.form = kIf;
    do {
      statement.values.push_back(in_.tuple(false));
      statement.branches.push_back(statements(&statement, {"elif", "else", "endif"}));
    } while (in_.accept("elif"));
    statement.branches.emplace_back();
    if (in_.accept("else")) statement.branches.back() = statements(&statement, {"endif"});
    in_.next();
  }

  void read_for(Statement& statement) {
    statement.form = kFor;
    statement.targets.push_back(targets(false));
    in_.expect("in");
    statement.values.push_back(in_.tuple(false));
    if (in_.accept("if")) {
      statement.condition = in_.expression();
      statement.targets.push_back(copy(*statement.targets[0]));
    }
    if (in_.sees("recursive"))
      raise_error({"recursive loops are not supported; use a macro"}, in_.peek().line);
    const bool in_loop = std::exchange(in_loop_, true);
    statement.body.statements = statements(&statement, {"else", "endfor"});
    in_loop_ = in_loop;
    if (in_.accept("else")) statement.otherwise.statements = statements(&statement, {"endfor"});
    in_.next();
  }

  void read_set(Statement& statement) {
    statement.targets.push_back(targets(true));
    statement.form = in_.accept("=") ? kSet : kSetBlock;
    if (statement.form == kSet) return statement.values.push_back(in_.tuple());
    statement.values.push_back(filters(in_.make(Expression::Form::kCaptured)));
    read_body(statement, "endset");
  }

  void read_with(Statement& statement) {
    statement.form = kWith;
    while (!in_.sees("%}")) {
      if (!statement.targets.empty()) in_.expect(",");
      statement.targets.push_back(targets(false));
      in_.expect("=");
      statement.values.push_back(in_.expression());
    }
    read_body(statement, "endwith");
  }

  void read_macro(Statement& statement, bool call_block) {
    statement.form = call_block ? kCallBlock : kMacro;
    if (!call_block) statement.name = in_.variable();
    if (!call_block || in_.sees("(")) read_parameters(statement);
    if (call_block) {
      statement.name = in_.expression();
      if (statement.name->form != Expression::Form::kCall)
        raise_error({"{% call %} needs a call"}, statement.line);
    }
    read_body_outside_loops(statement, call_block ? "endcall" : "endmacro");
  }

  void read_parameters(Statement& statement) {
    in_.expect("(");
    while (!in_.accept(")")) {
      if (!statement.targets.empty()) in_.expect(",");
      statement.targets.push_back(in_.variable());
      if (!statement.values.empty() && statement.values.back() != nullptr && !in_.sees("=")) {
        in_.refuse_token("a default, as the parameter before has one,");
      }
      statement.values.push_back(in_.accept("=") ? in_.expression() : nullptr);
    }
  }

  Expression* filters(Expression* operand) {
    while (in_.accept("|")) operand = in_.filter(operand);
    return operand;
  }

  // What is assigned to: a name, with `attributes` a namespace's attribute, or a tuple of those.
  Expression* targets(bool attributes) {
    const ExpressionParser::Level level(in_);
    Expression* first = target(attributes);
    if (!in_.sees(",")) return first;
    Expression* all = in_.make(Expression::Form::kTuple, {first});
    while (in_.accept(",") && !in_.sees(")")) in_.add_operand(all, target(attributes));
    return all;
  }

  Expression* target(bool attributes) {
    if (in_.accept("(")) {
      Expression* inner = targets(false);
      in_.expect(")");
      return inner;
    }
    Expression* name = in_.variable();
    if (!attributes || !in_.accept(".")) return name;
    Expression* attribute = in_.make(Expression::Form::kAttribute, {name});
    attribute->name = in_.expect_name();
    return attribute;
  }

  Expression* copy(const Expression& original) {
    Expression& made = program_.expressions.emplace_back(original);
    for (Expression*& operand : made.operands) operand = copy(*operand);
    return &made;
  }

  Program& program_;
  ExpressionParser in_;
  bool in_loop_ = false;
};

}  // namespace

void parse_program(std::string_view source, Program& program) {
  program.body.statements = StatementParser(source, program).statements(nullptr, {});
}

}  // namespace keel::jinja
