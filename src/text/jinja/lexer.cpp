#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "text/jinja/error.h"
#include "text/jinja/text.h"

namespace shardwright::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_name_letter(char letter) {
  return is_digit(letter) || letter == '_' || ((letter | 0x20) >= 'a' && (letter | 0x20) <= 'z');
}

/// Jinja reads every kind of line end as "\n", and drops the one that ends the template.
std::string with_plain_line_ends(std::string_view source) {
  std::string result;
  for (size_t at = 0; at < source.size(); ++at) {
    if (source.substr(at).starts_with("\r\n")) continue;
    result += source[at] == '\r' ? '\n' : source[at];
  }
  if (result.ends_with('\n')) result.pop_back();
  return result;
}

class Lexer {
 public:
  Lexer(std::string_view name, std::string_view source) : name_(name), rest_(source) {}

  std::vector<Token> run() && {
    while (!rest_.empty()) {
      read_text(find_tag(0));
      if (!rest_.empty()) read_tag();
    }
    add(Token::Kind::end, "the end of the template");
    return std::move(tokens_);
  }

 private:
  char peek(size_t ahead = 0) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }
  void add(Token::Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) at_line_start_ = taken.back() == '\n';
    return taken;
  }

  bool accept(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    take(text.size());
    return true;
  }

  void skip_space() { take(without_space(rest_, Ends::left).begin); }

  size_t find_tag(size_t from) const {
    size_t at = rest_.find('{', from);
    while (at != kNowhere && peek(at + 1) != '{' && peek(at + 1) != '%' && peek(at + 1) != '#') {
      at = rest_.find('{', at + 1);
    }
    return at;
  }

  /// Reads up to the tag at `tag`, less the whitespace that this tag removes.
  void read_text(size_t tag) {
    std::string_view text = rest_.substr(0, tag);
    if (tag != kNowhere && peek(tag + 2) == '-') {
      text = text.substr(0, without_space(text, Ends::right).end);
    } else if (tag != kNowhere && peek(tag + 2) != '+' && peek(tag + 1) != '{') {
      const size_t line = text.rfind('\n') + 1;
      if ((line > 0 || at_line_start_) && is_blank(text.substr(line))) text = text.substr(0, line);
    }
    if (!text.empty()) add(Token::Kind::text, text);
    take(tag);
  }

  /// Takes the end of a tag, such as "%}", with the whitespace that it removes.
  bool accept_close(const std::string& close, bool trim_line_end) {
    if (accept("-" + close)) {
      skip_space();
      return true;
    }
    if (close != "}}" && accept("+" + close)) return true;
    if (!accept(close)) return false;
    if (trim_line_end) accept("\n");
    return true;
  }

  void read_tag() {
    const char kind = take(2)[1];
    if (!accept("-")) accept("+");
    if (kind == '#') return skip_comment();
    if (kind == '%' && accept_tag_of("raw", false)) return read_raw();
    add(kind == '{' ? Token::Kind::open_output : Token::Kind::open_statement,
        std::string{'{', kind});
    const std::string close = kind == '{' ? "}}" : "%}";
    const int first_line = line_;
    open_braces_ = 0;
    for (skip_space(); open_braces_ > 0 || !accept_close(close, kind == '%'); skip_space()) {
      if (rest_.empty()) fail_at(name_, first_line, fmt::format("the tag lacks its '{}'", close));
      read_token();
    }
    add(Token::Kind::close, close);
  }

  void skip_comment() {
    const size_t end = rest_.find("#}");
    if (end == kNowhere) fail_at(name_, line_, "the comment lacks its '#}'");
    take(end > 0 && (peek(end - 1) == '-' || peek(end - 1) == '+') ? end - 1 : end);
    accept_close("#}", true);
  }

  /// Takes the rest of a statement's tag if it holds only `word`.
  bool accept_tag_of(std::string_view word, bool trim_line_end) {
    Lexer trial(name_, rest_);
    trial.skip_space();
    if (!trial.accept(word)) return false;
    trial.skip_space();
    if (!trial.accept_close("%}", trim_line_end)) return false;
    take(rest_.size() - trial.rest_.size());
    return true;
  }

  void read_raw() {
    for (size_t tag = rest_.find("{%"); tag != kNowhere; tag = rest_.find("{%", tag + 1)) {
      Lexer trial(name_, rest_.substr(tag + 2));
      if (!trial.accept("-")) trial.accept("+");
      if (!trial.accept_tag_of("endraw", true)) continue;
      read_text(tag);
      take(rest_.size() - trial.rest_.size());
      return;
    }
    fail_at(name_, line_, "'raw' lacks its 'endraw'");
  }

  void read_token() {
    if (is_digit(peek())) return read_number();
    if (peek() == '"' || peek() == '\'') return read_string();
    if (is_name_letter(peek())) {
      return add(Token::Kind::name,
                 take(std::ranges::find_if_not(rest_, is_name_letter) - rest_.begin()));
    }
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (accept(pair)) return add(Token::Kind::symbol, pair);
    }
    if (peek() == '{') ++open_braces_;
    if (peek() == '}') --open_braces_;
    // The parser refuses the characters that mean nothing.
    add(Token::Kind::symbol, take(character_at(rest_, 0).bytes.size()));
  }

  void read_number() {
    size_t end = 0;
    const auto skip_digits = [&](size_t from) {
      for (end = from; is_digit(peek(end)) || (peek(end) == '_' && is_digit(peek(end + 1)));) ++end;
    };
    skip_digits(0);
    const size_t integer_end = end;
    // After a dot it is an index, as in `pairs.0.1`.
    if (tokens_.back().kind != Token::Kind::symbol || tokens_.back().text != ".") {
      if (peek(end) == '.' && is_digit(peek(end + 1))) skip_digits(end + 1);
      const size_t exponent = end + (peek(end + 1) == '+' || peek(end + 1) == '-' ? 2 : 1);
      if ((peek(end) | 0x20) == 'e' && is_digit(peek(exponent))) skip_digits(exponent);
    }
    add(end == integer_end ? Token::Kind::integer : Token::Kind::floating, take(end));
    std::erase(tokens_.back().text, '_');
  }

  void read_string() {
    const int first_line = line_;
    const std::string_view quote = take(1);
    std::string text;
    while (!accept(quote)) {
      if (rest_.empty()) fail_at(name_, first_line, "the string lacks its closing quote");
      text += accept("\\") ? read_escape() : std::string(take(1));
    }
    add(Token::Kind::string, text);
  }

  std::string read_escape() {
    if (accept("\n")) return "";
    if (const size_t at = std::string_view("\\'\"abfnrtv").find(peek()); at != kNowhere) {
      take(1);
      return {"\\'\"\a\b\f\n\r\t\v"[at]};
    }
    if (accept("x")) return read_code(2, 16);
    if (accept("u")) return read_code(4, 16);
    if (accept("U")) return read_code(8, 16);
    if (peek() == 'N') fail_at(name_, line_, "\\N{...} is not supported; use \\u");
    const size_t octal_digits = rest_.substr(0, 4).find_first_not_of("01234567");
    return octal_digits == 0 ? "\\" : read_code(std::min<size_t>(octal_digits, 3), 8);
  }

  std::string read_code(size_t count, int base) {
    const std::string digits(take(count));
    uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
    if (end != digits.data() + count || code > 0x10FFFF || !is_utf8(to_utf8(code))) {
      fail_at(name_, line_, "the escape in the string names no character");
    }
    return to_utf8(code);
  }

  std::string_view name_;
  std::string_view rest_;
  int line_ = 1;
  bool at_line_start_ = true;
  int open_braces_ = 0;  ///< Inside a dict, "}}" does not close the tag.
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view name, std::string_view source) {
  if (!is_utf8(source)) throw InputError("{} is not UTF-8 text; save it as UTF-8", name);
  const std::string plain = with_plain_line_ends(source);
  return Lexer(name, plain).run();
}

}  // namespace shardwright::jinja
