#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace shardwright::jinja {

struct Token {
  enum class Kind {
    text,
    open_output,
    open_statement,
    close,  ///< Of either kind of tag.
    name,
    symbol,
    string,
    integer,
    floating,
    end,
  };

  Kind kind;
  std::string text;  ///< Of a string, without its quotes and escapes.
  int line;
};

/// Drops comments, and whitespace as `trim_blocks` and `lstrip_blocks` do. `name` is for errors.
std::vector<Token> tokenize(std::string_view name, std::string_view source);

}  // namespace shardwright::jinja
