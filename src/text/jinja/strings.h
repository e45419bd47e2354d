#pragma once

#include "text/jinja/value.h"

// Python's string operations on marked text. A negative `limit` is no limit.
namespace shardwright::jinja {

/// Strips whitespace if `unwanted` is none.
Text strip(const Text& text, const Value& unwanted, Ends ends);
Text replace(const Text& text, std::string_view old, const Text& with, int64_t limit);
Text join(const Items& items, const Text& separator);

/// Splits at runs of whitespace if `separator` is none. `from` is the end to count `limit` from.
Items split(const Text& text, const Value& separator, int64_t limit, Ends from);
Items split_lines(const Text& text, bool keep_ends);

enum class Case {
  lower,
  upper,
  capitalized,
  title,        ///< `str.title`, where a word starts after anything without a case.
  jinja_title,  ///< The filter, where a word starts after whitespace, a hyphen or a bracket.
};

Text change_case(const Text& text, Case wanted);

/// `pattern % values`, with %s, %r, %d and %%.
Text format_percent(const Text& pattern, const Items& values);
/// `pattern.format(...)`, with {}, {0} and {name}.
Text format_braces(const Text& pattern, const Arguments& arguments);

}  // namespace shardwright::jinja
