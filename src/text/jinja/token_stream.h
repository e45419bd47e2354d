#pragma once

#include <algorithm>

#include "text/jinja/error.h"
#include "text/jinja/lexer.h"

namespace shardwright::jinja {

/// The parsers' position in a template. A `word` is a name or a symbol.
class TokenStream {
 public:
  TokenStream(std::string_view name, std::string_view source)
      : name_(name), tokens_(tokenize(name, source)) {}

  const Token& peek(size_t ahead = 0) const {
    return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
  }
  const Token& take() {
    const Token& token = peek();
    ++next_;
    return token;
  }

  int previous_line() const {
    return tokens_[std::clamp<size_t>(next_, 1, tokens_.size()) - 1].line;
  }

  bool at(Token::Kind kind) const { return peek().kind == kind; }
  bool at(std::string_view word, size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.kind == Token::Kind::name || token.kind == Token::Kind::symbol) &&
           token.text == word;
  }
  bool accept(std::string_view word) {
    if (!at(word)) return false;
    take();
    return true;
  }

  void expect(std::string_view word) {
    if (!accept(word)) fail_expecting(fmt::format("'{}'", word));
  }
  const std::string& expect(Token::Kind kind, std::string_view description) {
    if (!at(kind)) fail_expecting(description);
    return take().text;
  }

  [[noreturn]] void fail(int line, std::string_view reason) const { fail_at(name_, line, reason); }
  [[noreturn]] void fail_expecting(std::string_view wanted) const {
    fail(peek().line, fmt::format("expected {}, but found '{}'", wanted, peek().text));
  }

  /// Calls `parse` for each item of a list with commas, and takes the `close` that ends it.
  template <typename Parse>
  void separated(std::string_view close, Parse parse) {
    while (!at(close)) {
      parse();
      if (!accept(",")) break;
    }
    expect(close);
  }

  /// Calls `parse` one level deeper, so that no template can exhaust the stack.
  template <typename Parse>
  auto nested(Parse parse) {
    if (++depth_ > kMaxDepth) fail(peek().line, "the template nests too deeply");
    auto result = parse();
    --depth_;
    return result;
  }

 private:
  static constexpr int kMaxDepth = 100;

  std::string_view name_;
  std::vector<Token> tokens_;
  size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace shardwright::jinja
