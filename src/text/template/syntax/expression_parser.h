// Reads tokens, and the expressions that they form, with Jinja's precedence.
#pragma once

#include <algorithm>

#include "text/template/syntax/lexer.h"
#include "text/template/syntax/program.h"

namespace keel::jinja {

class ExpressionParser {
 public:
  ExpressionParser(std::string_view source, Program& program)
      : program_(program), tokens_(tokenize(source)) {}

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(at_ + ahead, tokens_.size() - 1)]; }
  const Token& next() { return tokens_[at_ + 1 < tokens_.size() ? at_++ : at_]; }
  // Whether this name, sign or mark comes next.
  bool sees(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string_view expect_name();
  [[noreturn]] void refuse_token(std::string_view expected) const;

  // Keeps the text for as long as the program.
  std::string_view keep(std::string text) { return program_.strings.emplace_back(std::move(text)); }
  Expression* make(Expression::Form form, std::initializer_list<Expression*> operands = {});
  Expression* make_constant(Value value);
  void add_operand(Expression* parent, Expression* operand) const;

  // `conditional` allows "a if b else c".
  Expression* expression(bool conditional = true);
  // The same, or several with commas between them.
  Expression* tuple(bool conditional = true);
  Expression* variable();
  // One filter, without its bar.
  Expression* filter(Expression* operand);

  // One level of blocks or brackets.
  class Level {
   public:
    explicit Level(ExpressionParser& parser);
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --parser_.nesting_; }

   private:
    ExpressionParser& parser_;
  };

 private:
  Expression* logical(Expression::Form form);
  Expression* negation();
  Expression* comparison();
  Expression* arithmetic(int precedence);
  Expression* unary(bool with_filters);
  Expression* primary();
  Expression* collection(Expression::Form form, std::string_view closer);
  Expression* postfix(Expression* operand);
  Expression* subscript(Expression* operand);
  Expression* test(Expression* operand);
  Expression* with_arguments(Expression* call);

  Program& program_;
  std::vector<Token> tokens_;
  size_t at_ = 0;
  int nesting_ = 0;
};

}  // namespace keel::jinja
