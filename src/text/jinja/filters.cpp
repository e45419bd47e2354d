#include <charconv>
#include <cmath>
#include <optional>

#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace shardwright::jinja {
namespace {

/// An indentation is given as a string, or as a count of spaces.
Text indentation(const Value& width) {
  return width.is_string() ? width.text() : find_operator("*")(Value::string(" "), width).text();
}

/// transformers' own, which unlike Jinja's escapes no HTML and keeps the order of keys.
Value tojson(const Value& self, const Arguments& arguments) {
  const Items given = arguments.bind({{"ensure_ascii", false},
                                      {"indent", nullptr},
                                      {"separators", nullptr},
                                      {"sort_keys", false}});
  JsonStyle style{.ensure_ascii = given[0].is_true(), .sort_keys = given[3].is_true()};
  if (!given[1].is_none()) {
    style.indent = indentation(given[1]).bytes();
    style.item_separator = ",";
  }
  if (!given[2].is_none()) {
    const Items separators = iterate(given[2]);
    if (separators.size() != 2) throw Error("tojson takes a pair of separators");
    style.item_separator = separators[0].bytes();
    style.key_separator = separators[1].bytes();
  }
  return to_json(self, style);
}

Value with_default(const Value& self, const Arguments& arguments) {
  const Items given = arguments.bind({{"default_value", Text()}, {"boolean", false}});
  return !self.is_defined() || (given[1].is_true() && !self.is_true()) ? given[0] : self;
}

Value trim(const Value& self, const Arguments& arguments) {
  return strip(to_text(self), arguments.bind({{"chars", nullptr}})[0], Ends::both);
}

Value replace_all(const Value& self, const Arguments& arguments) {
  const Items given = arguments.bind({"old", "new", {"count", nullptr}});
  return replace(to_text(self), to_text(given[0]).bytes(), to_text(given[1]),
                 given[2].is_none() ? -1 : given[2].integer());
}

Value indent(const Value& self, const Arguments& arguments) {
  const Items given = arguments.bind({{"width", int64_t{4}}, {"first", false}, {"blank", false}});
  const Text margin = indentation(given[0]);
  Text ended = self.text();
  ended.append("\n");
  const Items lines = split_lines(ended, false);
  Text result;
  for (const Value& line : lines) {
    const bool first = &line == lines.data();
    if (!first) result.append("\n");
    if (first ? given[1].is_true() : given[2].is_true() || line.is_true()) result.append(margin);
    result.append(line.text());
  }
  return result;
}

Value format(const Value& self, const Arguments& arguments) {
  if (!arguments.named.empty()) throw Error("the format filter supports no named arguments");
  return format_percent(to_text(self), arguments.positional);
}

template <typename Number>
std::optional<Number> parse_number(const Value& value) {
  if (!value.is_defined()) value.refuse("a number");
  if (!value.is_string()) return std::nullopt;
  std::string digits = strip(value.text(), nullptr, Ends::both).bytes();
  if (digits.starts_with('+')) digits.erase(0, 1);
  Number number{};
  const auto [end, status] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return status == std::errc() && *end == '\0' ? std::optional(number) : std::nullopt;
}

Value to_integer(const Value& self, const Arguments& arguments) {
  const Items given = arguments.bind({{"default", int64_t{0}}});
  if (self.is_integer()) return self.integer();
  if (const auto exact = parse_number<int64_t>(self)) return *exact;
  const auto number = self.is_number() ? self.number() : parse_number<double>(self);
  if (!number || !std::isfinite(*number)) return given[0];
  if (std::abs(*number) >= 0x1p63) throw Error("an integer does not fit in 64 bits");
  return static_cast<int64_t>(*number);
}

Value to_float(const Value& self, const Arguments& arguments) {
  const Items given = arguments.bind({{"default", 0.0}});
  const auto number = self.is_number() ? self.number() : parse_number<double>(self);
  return number ? *number : given[0];
}

Value round_number(const Value& self, const Arguments& arguments) {
  const int64_t places = arguments.bind({{"precision", int64_t{0}}})[0].integer();
  if (places < 0 || places > 100) throw Error("round supports a precision from 0 to 100");
  if (self.is_integer()) return self.integer();
  return *parse_number<double>(Text(fmt::format("{:.{}f}", self.number(), places)));
}

Value absolute(const Value& self) {
  if (!self.is_integer()) return std::abs(self.number());
  return find_operator("*")(self, int64_t{self.integer() < 0 ? -1 : 1});
}

Value to_string(const Value& self) { return self.is_string() ? self : to_text(self); }
Value mark_safe(const Value& self) { return {to_text(self), Type::markup}; }
Value count(const Value& self) { return length(self); }

template <Case kWanted>
Value in_case(const Value& self) {
  return change_case(to_text(self), kWanted);
}

}  // namespace

Builtin find_filter(std::string_view name) {
  static const Builtins kFilters = {
      {"abs", without_arguments<absolute>},
      {"capitalize", without_arguments<in_case<Case::capitalized>>},
      {"count", without_arguments<count>},
      {"d", with_default},
      {"default", with_default},
      {"e", without_arguments<escape_html>},
      {"escape", without_arguments<escape_html>},
      {"float", to_float},
      {"format", format},
      {"indent", indent},
      {"int", to_integer},
      {"length", without_arguments<count>},
      {"lower", without_arguments<in_case<Case::lower>>},
      {"replace", replace_all},
      {"round", round_number},
      {"safe", without_arguments<mark_safe>},
      {"string", without_arguments<to_string>},
      {"title", without_arguments<in_case<Case::jinja_title>>},
      {"tojson", tojson},
      {"trim", trim},
      {"upper", without_arguments<in_case<Case::upper>>},
  };
  const Builtin filter = find_in(kFilters, name);
  return filter != nullptr ? filter : find_sequence_filter(name);
}

}  // namespace shardwright::jinja
