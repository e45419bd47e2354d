#pragma once

#include <optional>

#include "text/jinja/value.h"

namespace shardwright::jinja {

/// As Python's `str`.
Text to_text(const Value& value);

/// As Python's `repr`.
Text to_repr(const Value& value);

struct JsonStyle {
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
  bool ensure_ascii = false;
  bool sort_keys = false;
};

/// As Python's `json.dumps`.
Text to_json(const Value& value, const JsonStyle& style);

/// As MarkupSafe's `escape`.
Value escape_html(const Value& value);

}  // namespace shardwright::jinja
