#include "text/jinja/expression_parser.h"

#include <array>
#include <charconv>

namespace shardwright::jinja {
namespace {

using Kind = Expression::Kind;

/// A chain such as `a + b + c` grows the tree without nesting the parser.
constexpr int kMaxHeight = 300;

/// From the loosest to the tightest.
constexpr std::array<std::array<std::string_view, 4>, 4> kArithmetic = {
    {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};
constexpr std::array<std::string_view, 7> kComparisons = {"==", "!=", "<", "<=", ">", ">=", "in"};

template <typename Words>
bool at_any(const TokenStream& tokens, const Words& words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return tokens.at(word); });
}

/// Whether a test's one argument follows without parentheses, as in `is divisibleby 3`.
bool at_bare_argument(const TokenStream& tokens) {
  if (tokens.at(Token::Kind::name)) return !at_any(tokens, std::array{"else", "or", "and"});
  return tokens.at(Token::Kind::string) || tokens.at(Token::Kind::integer) ||
         tokens.at(Token::Kind::floating) || tokens.at("[") || tokens.at("{");
}

template <int64_t kSign>
Value with_sign(const Value& self, const Arguments& /*arguments*/) {
  if (!self.is_number()) self.refuse("a number");
  return find_operator("*")(self, kSign);
}

}  // namespace

template <typename... Operands>
Expression ExpressionParser::node(Kind kind, Operands... operands) const {
  Expression result{.kind = kind, .line = tokens_.previous_line()};
  (add_operand(result, std::move(operands)), ...);
  return result;
}

Expression ExpressionParser::constant(Value value) const {
  return {.line = tokens_.previous_line(), .constant = std::move(value)};
}

Expression ExpressionParser::binary(std::string_view symbol, Expression left,
                                    Expression right) const {
  Expression result = node(Kind::binary, std::move(left), std::move(right));
  result.binary = find_operator(symbol);
  return result;
}

void ExpressionParser::add_operand(Expression& parent, Expression operand) const {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxHeight) tokens_.fail(parent.line, "the expression is too long");
  parent.operands.push_back(std::move(operand));
}

Expression ExpressionParser::parse_tuple(bool conditional) {
  const auto parse_item = [&] { return conditional ? parse_expression() : parse_or(); };
  Expression first = parse_item();
  if (!tokens_.at(",")) return first;
  Expression tuple = node(Kind::tuple, std::move(first));
  while (tokens_.accept(",") && !tokens_.at(")") && !tokens_.at(Token::Kind::close)) {
    add_operand(tuple, parse_item());
  }
  return tuple;
}

Expression ExpressionParser::parse_expression() {
  return tokens_.nested([&] {
    Expression value = parse_or();
    while (tokens_.accept("if")) {
      Expression condition = parse_or();
      Expression otherwise = tokens_.accept("else")
                                 ? parse_expression()
                                 : constant(Value::undefined("an 'if' without 'else' was false"));
      value = node(Kind::conditional, std::move(condition), std::move(value), std::move(otherwise));
    }
    return value;
  });
}

Expression ExpressionParser::parse_or() {
  Expression left = parse_and();
  while (tokens_.accept("or")) left = node(Kind::logical_or, std::move(left), parse_and());
  return left;
}

Expression ExpressionParser::parse_and() {
  Expression left = parse_not();
  while (tokens_.accept("and")) left = node(Kind::logical_and, std::move(left), parse_not());
  return left;
}

Expression ExpressionParser::parse_not() {
  if (!tokens_.accept("not")) return parse_comparison();
  return node(Kind::logical_not, tokens_.nested([&] { return parse_not(); }));
}

Expression ExpressionParser::parse_comparison() {
  Expression first = parse_arithmetic(0);
  const auto at_not_in = [&] { return tokens_.at("not") && tokens_.at("in", 1); };
  if (!at_not_in() && !at_any(tokens_, kComparisons)) return first;
  Expression chain = node(Kind::comparison, std::move(first));
  while (at_not_in() || at_any(tokens_, kComparisons)) {
    std::string symbol = tokens_.take().text;
    if (symbol == "not") symbol += " " + tokens_.take().text;
    chain.comparisons.push_back(find_operator(symbol));
    add_operand(chain, parse_arithmetic(0));
  }
  return chain;
}

Expression ExpressionParser::parse_arithmetic(size_t level) {
  if (level == kArithmetic.size()) return parse_filtered();
  Expression left = parse_arithmetic(level + 1);
  while (at_any(tokens_, kArithmetic[level])) {
    const std::string& symbol = tokens_.take().text;
    left = binary(symbol, std::move(left), parse_arithmetic(level + 1));
  }
  return left;
}

Expression ExpressionParser::parse_filtered() {
  Expression value = parse_signed();
  while (tokens_.at("|") || tokens_.at("is")) {
    value =
        tokens_.take().text == "|" ? parse_filter(std::move(value)) : parse_test(std::move(value));
  }
  return value;
}

Expression ExpressionParser::parse_signed() {
  if (!tokens_.at("-") && !tokens_.at("+")) return parse_postfix(parse_primary());
  Expression result = node(Kind::builtin);
  result.builtin = tokens_.take().text == "-" ? with_sign<-1> : with_sign<1>;
  add_operand(result, tokens_.nested([&] { return parse_signed(); }));
  return result;
}

Expression ExpressionParser::parse_builtin(Expression operand, Builtin (*find)(std::string_view),
                                           std::string_view noun) {
  const std::string& name = tokens_.expect(Token::Kind::name, "a name");
  Expression result = node(Kind::builtin, std::move(operand));
  result.builtin = find(name);
  if (result.builtin == nullptr) {
    tokens_.fail(result.line, fmt::format("the {} '{}' is not supported", noun, name));
  }
  return result;
}

Expression ExpressionParser::parse_filter(Expression operand) {
  Expression filter = parse_builtin(std::move(operand), find_filter, "filter");
  if (tokens_.accept("(")) parse_arguments(filter);
  return filter;
}

Expression ExpressionParser::parse_test(Expression operand) {
  const bool negated = tokens_.accept("not");
  Expression test = parse_builtin(std::move(operand), find_test, "test");
  if (tokens_.accept("(")) {
    parse_arguments(test);
  } else if (at_bare_argument(tokens_)) {
    add_operand(test, parse_postfix(parse_primary()));
  }
  return negated ? node(Kind::logical_not, std::move(test)) : std::move(test);
}

Expression ExpressionParser::parse_postfix(Expression object) {
  while (true) {
    if (tokens_.accept("[")) {
      object = parse_subscript(std::move(object));
      tokens_.expect("]");
    } else if (tokens_.accept("(")) {
      object = node(Kind::call, std::move(object));
      parse_arguments(object);
    } else if (!tokens_.accept(".")) {
      return object;
    } else if (tokens_.at(Token::Kind::integer)) {
      object = node(Kind::item, std::move(object), parse_primary());
    } else {
      object = node(Kind::attribute, std::move(object));
      object.name = tokens_.expect(Token::Kind::name, "a name");
    }
  }
}

Expression ExpressionParser::parse_subscript(Expression object) {
  const auto parse_bound = [&] {
    return tokens_.at(":") || tokens_.at("]") ? constant(nullptr) : parse_expression();
  };
  Expression start = tokens_.at(":") ? constant(nullptr) : parse_expression();
  if (!tokens_.accept(":")) return node(Kind::item, std::move(object), std::move(start));
  Expression slice = node(Kind::slice, std::move(object), std::move(start), parse_bound());
  add_operand(slice, tokens_.accept(":") ? parse_bound() : constant(nullptr));
  return slice;
}

template <typename Number>
Expression ExpressionParser::parse_number() {
  const Token& token = tokens_.take();
  Number number{};
  const char* digits = token.text.data();
  if (std::from_chars(digits, digits + token.text.size(), number).ec != std::errc()) {
    tokens_.fail(token.line, fmt::format("{} does not fit in 64 bits", token.text));
  }
  return constant(number);
}

Expression ExpressionParser::parse_primary() {
  if (tokens_.at(Token::Kind::name)) return parse_name();
  if (tokens_.at(Token::Kind::integer)) return parse_number<int64_t>();
  if (tokens_.at(Token::Kind::floating)) return parse_number<double>();
  if (tokens_.at(Token::Kind::string)) {
    Text text;
    while (tokens_.at(Token::Kind::string)) text.append(tokens_.take().text);
    return constant(std::move(text));
  }
  if (tokens_.accept("[")) return parse_items(Kind::list, "]");
  if (tokens_.accept("{")) return parse_items(Kind::dict, "}");
  if (!tokens_.accept("(")) tokens_.fail_expecting("an expression");
  Expression inner = tokens_.at(")") ? node(Kind::tuple) : parse_tuple();
  tokens_.expect(")");
  return inner;
}

Expression ExpressionParser::parse_name() {
  const std::string& name = tokens_.take().text;
  if (name == "true" || name == "True") return constant(true);
  if (name == "false" || name == "False") return constant(false);
  if (name == "none" || name == "None") return constant(nullptr);
  Expression variable = node(Kind::variable);
  variable.name = name;
  return variable;
}

Expression ExpressionParser::parse_items(Kind kind, std::string_view close) {
  Expression result = node(kind);
  tokens_.separated(close, [&] {
    add_operand(result, parse_expression());
    if (kind != Kind::dict) return;
    tokens_.expect(":");
    add_operand(result, parse_expression());
  });
  return result;
}

void ExpressionParser::parse_arguments(Expression& call) {
  tokens_.separated(")", [&] {
    if (!tokens_.at("=", 1)) return add_operand(call, parse_expression());
    Expression keyword = node(Kind::keyword);
    keyword.name = tokens_.expect(Token::Kind::name, "a name");
    tokens_.take();
    add_operand(keyword, parse_expression());
    add_operand(call, std::move(keyword));
  });
}

}  // namespace shardwright::jinja
