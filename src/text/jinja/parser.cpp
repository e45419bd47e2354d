#include "text/jinja/parser.h"

#include "text/jinja/expression_parser.h"

namespace shardwright::jinja {
namespace {

using Words = std::initializer_list<std::string_view>;

class Parser {
 public:
  Parser(std::string_view name, std::string_view source)
      : tokens_(name, source), expressions_(tokens_) {}

  /// Parses up to a tag that starts with one of `ends`, and leaves that word to be taken. With no
  /// `ends` it parses the rest of the template.
  Block parse_block(Words ends, int first_line) {
    Block block;
    while (!tokens_.at(Token::Kind::end)) {
      const Token& token = tokens_.take();
      Statement statement{.line = token.line};
      if (token.kind == Token::Kind::text) {
        statement.value.constant = Text(token.text);
      } else if (token.kind == Token::Kind::open_output) {
        statement.value = expressions_.parse_tuple();
        close_tag();
      } else if (std::ranges::any_of(ends, [&](auto word) { return tokens_.at(word); })) {
        return block;
      } else {
        statement = tokens_.nested([&] { return parse_statement(); });
        close_tag();
      }
      block.push_back(std::move(statement));
    }
    if (ends.size() == 0) return block;
    tokens_.fail(first_line, fmt::format("the block lacks its '{}'", *std::rbegin(ends)));
  }

 private:
  void close_tag() { tokens_.expect(Token::Kind::close, "the end of the tag"); }

  Block parse_body(Words ends) {
    const int line = tokens_.previous_line();
    tokens_.accept(":");
    close_tag();
    return parse_block(ends, line);
  }

  /// A body that `break` and `continue` cannot leave.
  Block parse_closed_body(std::string_view end) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    Block body = parse_body({end});
    tokens_.take();
    in_loop_ = was_in_loop;
    return body;
  }

  /// Leaves the statement's last tag to be closed.
  Statement parse_statement() {
    Statement statement{.line = tokens_.peek().line};
    const std::string& word = tokens_.expect(Token::Kind::name, "the name of a statement");
    if (word == "if") {
      parse_branch(statement);
    } else if (word == "for") {
      parse_loop(statement);
    } else if (word == "set") {
      parse_assignment(statement);
    } else if (word == "macro") {
      parse_macro(statement);
    } else if (word == "filter") {
      statement.kind = Statement::Kind::filter_block;
      statement.value = parse_filters(expressions_.parse_filter(block_output()));
      statement.body = parse_closed_body("endfilter");
    } else if (word == "generation") {
      statement.kind = Statement::Kind::generation;
      statement.body = parse_closed_body("endgeneration");
    } else if (in_loop_ && (word == "break" || word == "continue")) {
      statement.kind = word == "break" ? Statement::Kind::leave_loop : Statement::Kind::next_item;
    } else {
      tokens_.fail(statement.line, fmt::format("'{}' is misplaced or not supported", word));
    }
    return statement;
  }

  void parse_branch(Statement& statement) {
    statement.kind = Statement::Kind::branch;
    statement.value = expressions_.parse_tuple(false);
    statement.body = parse_body({"elif", "else", "endif"});
    if (tokens_.accept("elif")) {
      statement.otherwise.push_back(tokens_.nested([&] {
        Statement next{.line = tokens_.previous_line()};
        parse_branch(next);
        return next;
      }));
      return;
    }
    if (tokens_.accept("else")) statement.otherwise = parse_body({"endif"});
    tokens_.take();
  }

  void parse_loop(Statement& statement) {
    statement.kind = Statement::Kind::loop;
    statement.target = parse_target();
    tokens_.expect("in");
    statement.value = expressions_.parse_tuple(false);
    if (tokens_.accept("if")) statement.condition = expressions_.parse_expression();
    const bool was_in_loop = std::exchange(in_loop_, true);
    statement.body = parse_body({"else", "endfor"});
    in_loop_ = was_in_loop;
    if (tokens_.accept("else")) statement.otherwise = parse_body({"endfor"});
    tokens_.take();
  }

  void parse_assignment(Statement& statement) {
    statement.target = parse_target();
    if (statement.target.kind == Expression::Kind::variable && tokens_.accept(".")) {
      Expression attribute = parse_variable();
      attribute.kind = Expression::Kind::attribute;
      attribute.operands.push_back(std::move(statement.target));
      statement.target = std::move(attribute);
    }
    if (tokens_.accept("=")) {
      statement.kind = Statement::Kind::assign;
      statement.value = expressions_.parse_tuple();
    } else {
      statement.kind = Statement::Kind::assign_block;
      statement.value = parse_filters(block_output());
      statement.body = parse_closed_body("endset");
    }
  }

  void parse_macro(Statement& statement) {
    statement.kind = Statement::Kind::macro;
    statement.target = parse_variable();
    tokens_.expect("(");
    tokens_.separated(")", [&] {
      Expression parameter = parse_variable();
      parameter.kind = Expression::Kind::keyword;
      parameter.operands.push_back(
          tokens_.accept("=") ? expressions_.parse_expression()
                              : Expression{.constant = Value::undefined(fmt::format(
                                               "the argument '{}' is missing", parameter.name))});
      statement.value.operands.push_back(std::move(parameter));
    });
    statement.body = parse_closed_body("endmacro");
  }

  Expression parse_variable() {
    const std::string& name = tokens_.expect(Token::Kind::name, "a name");
    return {.kind = Expression::Kind::variable, .line = tokens_.previous_line(), .name = name};
  }

  /// A name, or names to unpack into.
  Expression parse_target() {
    Expression tuple{.kind = Expression::Kind::tuple, .line = tokens_.peek().line};
    do {
      const bool grouped = tokens_.accept("(");
      tuple.operands.push_back(grouped ? tokens_.nested([&] { return parse_target(); })
                                       : parse_variable());
      if (grouped) tokens_.expect(")");
    } while (tokens_.accept(","));
    return std::move(tuple.operands.size() == 1 ? tuple.operands[0] : tuple);
  }

  static Expression block_output() {
    return {.kind = Expression::Kind::variable, .name = std::string(kBlockOutput)};
  }

  Expression parse_filters(Expression value) {
    while (tokens_.accept("|")) value = expressions_.parse_filter(std::move(value));
    return value;
  }

  TokenStream tokens_;
  ExpressionParser expressions_;
  bool in_loop_ = false;
};

}  // namespace

Block parse(std::string_view name, std::string_view source) {
  return Parser(name, source).parse_block({}, 1);
}

}  // namespace shardwright::jinja
