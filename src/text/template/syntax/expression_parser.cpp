#include "text/template/syntax/expression_parser.h"

#include <algorithm>

namespace keel::jinja {
namespace {

using enum Expression::Form;

struct Sign {
  std::string_view text;
  Operator operation;
  int precedence;  // 0 for comparisons
};

constexpr int kTightest = 4;
constexpr Sign kSigns[] = {
    {"==", Operator::kEqual, 0},       {"!=", Operator::kNotEqual, 0}, {"<", Operator::kLess, 0},
    {"<=", Operator::kLessOrEqual, 0}, {">", Operator::kGreater, 0},   {">=", Operator::kGreaterOrEqual, 0},
    {"in", Operator::kIn, 0},          {"+", Operator::kAdd, 1},       {"-", Operator::kSubtract, 1},
    {"~", Operator::kConcatenate, 2},  {"*", Operator::kMultiply, 3},  {"/", Operator::kDivide, 3},
    {"//", Operator::kFloorDivide, 3}, {"%", Operator::kModulo, 3},    {"**", Operator::kPower, kTightest},
};

std::optional<Operator> accept_operator(ExpressionParser& parser, int precedence) {
  if (precedence == 0 && parser.sees("not") && parser.sees("in", 1)) {
    parser.next();
    parser.next();
    return Operator::kNotIn;
  }
  for (const Sign& sign : kSigns) {
    if (sign.precedence == precedence && parser.accept(sign.text)) return sign.operation;
  }
  return std::nullopt;
}

}  // namespace

ExpressionParser::Level::Level(ExpressionParser& parser) : parser_(parser) {
  if (++parser.nesting_ <= kMaxNesting) return;
  raise_error(
      {"blocks or brackets are nested more than ", std::to_string(kMaxNesting), " deep; flatten them"},
      parser.peek().line);
}

bool ExpressionParser::sees(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return token.kind != TokenKind::kText && token.kind != TokenKind::kString && token.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!sees(word)) return false;
  next();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) refuse_token(std::string("\"").append(word).append("\""));
}

std::string_view ExpressionParser::expect_name() {
  if (peek().kind != TokenKind::kName) refuse_token("a name");
  return keep(next().text);
}

void ExpressionParser::refuse_token(std::string_view expected) const {
  const std::string_view sort = peek().kind == TokenKind::kString ? "the string " : "";
  raise_error({"expected ", expected, " but found ", sort, "\"", peek().text, "\""}, peek().line);
}

Expression* ExpressionParser::make(Expression::Form form, std::initializer_list<Expression*> operands) {
  Expression& made = program_.expressions.emplace_back();
  made.form = form;
  made.line = tokens_[at_ > 0 ? at_ - 1 : 0].line;
  for (Expression* operand : operands) add_operand(&made, operand);
  return &made;
}

Expression* ExpressionParser::make_constant(Value value) {
  Expression* made = make(kConstant);
  made->constant = value;
  return made;
}

void ExpressionParser::add_operand(Expression* parent, Expression* operand) const {
  parent->operands.push_back(operand);
  parent->depth = std::max(parent->depth, operand->depth + 1);
  if (parent->depth <= kMaxExpressionDepth) return;
  raise_error(
      {"an expression chains more than ", std::to_string(kMaxExpressionDepth), " operations; split it"},
      peek().line);
}

Expression* ExpressionParser::tuple(bool conditional) {
  Expression* first = expression(conditional);
  if (!sees(",")) return first;
  Expression* all = make(kTuple, {first});
  while (accept(",") && !sees(")") && !sees("}}") && !sees("%}")) add_operand(all, expression(conditional));
  return all;
}

Expression* ExpressionParser::expression(bool conditional) {
  const Level level(*this);
  Expression* result = logical(kOr);
  while (conditional && accept("if")) {
    Expression* condition = logical(kOr);
    Expression* otherwise =
        accept("else") ? expression() : make_constant(undefined_value("an if without else"));
    result = make(kConditional, {condition, result, otherwise});
  }
  return result;
}

Expression* ExpressionParser::logical(Expression::Form form) {
  const auto operand = [&] { return form == kOr ? logical(kAnd) : negation(); };
  Expression* left = operand();
  while (accept(form == kOr ? "or" : "and")) left = make(form, {left, operand()});
  return left;
}

Expression* ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Level level(*this);
  return make(kNot, {negation()});
}

Expression* ExpressionParser::comparison() {
  Expression* first = arithmetic(1);
  Expression* chain = nullptr;
  while (const std::optional<Operator> operation = accept_operator(*this, 0)) {
    if (chain == nullptr) chain = make(kComparison, {first});
    chain->operators.push_back(*operation);
    add_operand(chain, arithmetic(1));
  }
  return chain == nullptr ? first : chain;
}

Expression* ExpressionParser::arithmetic(int precedence) {
  if (precedence > kTightest) return unary(true);
  Expression* left = arithmetic(precedence + 1);
  while (const std::optional<Operator> operation = accept_operator(*this, precedence)) {
    left = make(kArithmetic, {left});
    left->operators.push_back(*operation);
    add_operand(left, arithmetic(precedence + 1));
  }
  return left;
}

Expression* ExpressionParser::unary(bool with_filters) {
  Expression* result = nullptr;
  if (const std::optional<Operator> sign = accept_operator(*this, 1)) {
    const Level level(*this);
    result = make(kSigned, {unary(false)});
    result->operators.push_back(*sign);
  } else {
    result = postfix(primary());
  }
  while (with_filters) {
    if (accept("|")) {
      result = filter(result);
    } else if (accept("is")) {
      result = test(result);
    } else if (sees("(")) {
      result = with_arguments(make(kCall, {result}));
    } else {
      break;
    }
  }
  return result;
}

Expression* ExpressionParser::variable() {
  if (is_listed(" true false none True False None ", peek().text)) refuse_token("a variable");
  const std::string_view name = expect_name();
  Expression* made = make(kName);
  made->name = name;
  return made;
}

Expression* ExpressionParser::primary() {
  if (accept("true") || accept("True")) return make_constant(bool_value(true));
  if (accept("false") || accept("False")) return make_constant(bool_value(false));
  if (accept("none") || accept("None")) return make_constant(none_value());
  if (peek().kind == TokenKind::kNumber) return make_constant(next().number);
  if (peek().kind == TokenKind::kName) return variable();
  if (peek().kind == TokenKind::kString) {
    std::string text;
    while (peek().kind == TokenKind::kString) text += next().text;
    return make_constant(string_value(keep(std::move(text))));
  }
  if (accept("[")) return collection(kList, "]");
  if (accept("{")) return collection(kDict, "}");
  if (!accept("(")) refuse_token("a value");
  Expression* inner = sees(")") ? make(kTuple) : tuple();
  expect(")");
  return inner;
}

Expression* ExpressionParser::collection(Expression::Form form, std::string_view closer) {
  Expression* all = make(form);
  while (!sees(closer)) {
    add_operand(all, expression());
    if (form == kDict) {
      expect(":");
      add_operand(all, expression());
    }
    if (!accept(",")) break;
  }
  expect(closer);
  return all;
}

Expression* ExpressionParser::postfix(Expression* operand) {
  while (true) {
    if (sees(".") && peek(1).number.is(Kind::kInteger)) {
      next();
      operand = make(kItem, {operand, make_constant(next().number)});
    } else if (accept(".")) {
      operand = make(kAttribute, {operand});
      operand->name = expect_name();
    } else if (accept("[")) {
      operand = subscript(operand);
      expect("]");
    } else if (sees("(")) {
      operand = with_arguments(make(kCall, {operand}));
    } else {
      return operand;
    }
  }
}

Expression* ExpressionParser::subscript(Expression* operand) {
  const auto bound = [&] { return sees(":") || sees("]") ? make_constant(none_value()) : expression(); };
  Expression* start = sees(":") ? bound() : tuple();
  if (!accept(":")) return make(kItem, {operand, start});
  Expression* stop = bound();
  return make(kSlice, {operand, start, stop, accept(":") ? bound() : make_constant(none_value())});
}

Expression* ExpressionParser::filter(Expression* operand) {
  Expression* call = make(kFilter, {operand});
  call->name = expect_name();
  call->builtin = find_filter(call->name);
  return sees("(") ? with_arguments(call) : call;
}

Expression* ExpressionParser::test(Expression* operand) {
  const bool negated = accept("not");
  Expression* call = make(kTest, {operand});
  call->name = expect_name();
  call->builtin = find_test(call->name);
  const TokenKind kind = peek().kind;
  if (sees("(")) {
    with_arguments(call);
  } else if (sees("is")) {
    raise_error({"tests cannot be chained with \"is\"; use brackets"}, peek().line);
  } else if (kind == TokenKind::kString || kind == TokenKind::kNumber || sees("[") || sees("{") ||
             (kind == TokenKind::kName && !sees("else") && !sees("or") && !sees("and"))) {
    add_operand(call, postfix(primary()));
  }
  return negated ? make(kNot, {call}) : call;
}

Expression* ExpressionParser::with_arguments(Expression* call) {
  expect("(");
  bool after_named = false;
  while (!sees(")")) {
    if (accept("*")) {
      add_operand(call, make(kSpread, {expression()}));
    } else if (accept("**")) {
      add_operand(call, make(kSpreadNamed, {expression()}));
      after_named = true;
    } else if (peek().kind == TokenKind::kName && sees("=", 1)) {
      const std::string_view name = expect_name();
      next();
      add_operand(call, make(kNamed, {expression()}));
      call->operands.back()->name = name;
      after_named = true;
    } else {
      if (after_named) refuse_token("a named argument, after another one,");
      add_operand(call, expression());
    }
    if (!accept(",")) break;
  }
  expect(")");
  return call;
}

}  // namespace keel::jinja
