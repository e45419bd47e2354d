#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/range.h"

namespace shardwright::tokenizer {

/// A regular expression compiled to machine code. Safe to share between threads.
class Regex {
 public:
  /// Takes PCRE2's syntax. Throws InputError.
  explicit Regex(std::string_view pattern);
  /// Takes Oniguruma's syntax, which tokenizer.json uses. Throws InputError for a construct that
  /// the two libraries read differently and that is not translated.
  static Regex from_oniguruma(std::string_view pattern);

  /// The first match at or after byte `start`. `text` must be valid UTF-8: checking it here would
  /// read all of it for every match.
  std::optional<Range> find(std::string_view text, size_t start = 0) const;

 private:
  struct Code;
  std::shared_ptr<const Code> code_;
};

/// A pattern that matches exactly `text`.
std::string escape_pattern(std::string_view text);

}  // namespace shardwright::tokenizer
