#pragma once

#include "text/jinja/syntax.h"
#include "text/jinja/token_stream.h"

namespace shardwright::jinja {

/// Recursive descent with Jinja's precedence, which is not quite Python's: a filter binds tighter
/// than any binary operator, and `**` groups to the left.
class ExpressionParser {
 public:
  explicit ExpressionParser(TokenStream& tokens) : tokens_(tokens) {}

  /// One expression, or a tuple if there are commas. Without `conditional` it stops before `if`.
  Expression parse_tuple(bool conditional = true);
  Expression parse_expression();
  /// Applies the filter whose name comes next.
  Expression parse_filter(Expression operand);

 private:
  template <typename... Operands>
  Expression node(Expression::Kind kind, Operands... operands) const;
  Expression constant(Value value) const;
  Expression binary(std::string_view symbol, Expression left, Expression right) const;
  void add_operand(Expression& parent, Expression operand) const;

  Expression parse_or();
  Expression parse_and();
  Expression parse_not();
  Expression parse_comparison();
  Expression parse_arithmetic(size_t level);
  Expression parse_filtered();
  Expression parse_signed();
  Expression parse_test(Expression operand);
  Expression parse_builtin(Expression operand, Builtin (*find)(std::string_view),
                           std::string_view noun);
  Expression parse_postfix(Expression object);
  Expression parse_subscript(Expression object);
  Expression parse_primary();
  Expression parse_name();
  template <typename Number>
  Expression parse_number();
  Expression parse_items(Expression::Kind kind, std::string_view close);
  void parse_arguments(Expression& call);

  TokenStream& tokens_;
};

}  // namespace shardwright::jinja
