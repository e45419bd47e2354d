#include "text/jinja/print.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>

#include "text/jinja/error.h"
#include "text/jinja/operators.h"

namespace shardwright::jinja {
namespace {

/// Appends `text`, replacing each character for which `escape` returns something.
template <typename Escape>
void append_escaped(Text& out, const Text& text, Escape escape) {
  int64_t copied = 0;
  for (const Character character : characters(text.bytes())) {
    const std::string escaped = escape(static_cast<uint32_t>(character.code));
    if (escaped.empty()) continue;
    out.append(text, {copied, character.bytes.begin});
    out.append(escaped, text.mark_at(character.bytes.begin));
    copied = character.bytes.end;
  }
  out.append(text, {copied, text.size()});
}

/// The escapes that Python and JSON share.
std::string short_escape(uint32_t code, char quote) {
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  if (code == '\\' || code == static_cast<uint32_t>(quote)) return {'\\', static_cast<char>(code)};
  return "";
}

bool is_printable(uint32_t code) {
  const char group = utf8proc_category_string(static_cast<int32_t>(code))[0];
  return code == ' ' || (group != 'C' && group != 'Z');
}

void append_python_string(Text& out, const Text& text) {
  const auto holds = [&](char quote) { return text.bytes().find(quote) != std::string::npos; };
  const std::string_view quote = holds('\'') && !holds('"') ? "\"" : "'";
  out.append(quote);
  append_escaped(out, text, [&](uint32_t code) {
    std::string escaped = short_escape(code, quote[0]);
    if (!escaped.empty() || is_printable(code)) return escaped;
    if (code < 0x100) return fmt::format("\\x{:02x}", code);
    return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
  });
  out.append(quote);
}

std::string float_text(double number) {
  if (std::isnan(number)) return "nan";
  std::string digits = fmt::format("{}", number);
  if (digits.find_first_of(".ei") == std::string::npos) digits += ".0";
  return digits;
}

void append_repr(Text& out, const Value& value);

void append_repr_items(Text& out, const Items& items) {
  for (const Value& item : items) {
    if (&item != items.data()) out.append(", ");
    append_repr(out, item);
  }
}

void append_repr(Text& out, const Value& value) {
  switch (value.type()) {
    case Type::undefined:
      return out.append("Undefined");
    case Type::none:
      return out.append("None");
    case Type::boolean:
      return out.append(value.is_true() ? "True" : "False");
    case Type::integer:
      return out.append(std::to_string(value.integer()));
    case Type::floating:
      return out.append(float_text(value.number()));
    case Type::string:
      return append_python_string(out, value.text());
    case Type::markup:
      out.append("Markup(");
      append_python_string(out, value.text());
      return out.append(")");
    case Type::list:
      out.append("[");
      append_repr_items(out, value.items());
      return out.append("]");
    case Type::tuple:
      out.append("(");
      append_repr_items(out, value.items());
      return out.append(value.items().size() == 1 ? ",)" : ")");
    case Type::dict:
      out.append("{");
      for (const auto& entry : value.entries()) {
        if (&entry != value.entries().data()) out.append(", ");
        append_repr(out, entry.first);
        out.append(": ");
        append_repr(out, entry.second);
      }
      return out.append("}");
    default:
      throw Error("cannot print {}", value.type_name());
  }
}

class JsonWriter {
 public:
  JsonWriter(Text& out, const JsonStyle& style) : out_(out), style_(style) {}

  void write(const Value& value) {
    if (value.is_string()) return write_string(value.text());
    if (value.type() == Type::list || value.type() == Type::tuple) {
      return write_all("[", value.items(), "]");
    }
    if (value.type() != Type::dict) return out_.append(scalar_text(value));
    Entries entries = value.entries();
    if (style_.sort_keys) std::ranges::stable_sort(entries, is_less, &Entries::value_type::first);
    write_all("{", entries, "}");
  }

 private:
  static std::string scalar_text(const Value& value) {
    if (value.is_none()) return "null";
    if (value.type() == Type::boolean) return value.is_true() ? "true" : "false";
    if (!value.is_number()) value.refuse("something that JSON can hold");
    if (std::isnan(value.number())) return "NaN";
    if (std::isinf(value.number())) return value.number() > 0 ? "Infinity" : "-Infinity";
    return to_repr(value).bytes();
  }

  void write(const Entries::value_type& entry) {
    write_string(entry.first.is_string() ? entry.first.text() : Text(scalar_text(entry.first)));
    out_.append(style_.key_separator);
    write(entry.second);
  }

  template <typename Parts>
  void write_all(std::string_view open, const Parts& parts, std::string_view close) {
    out_.append(open);
    ++depth_;
    for (const auto& part : parts) {
      if (&part != parts.data()) out_.append(style_.item_separator);
      start_line();
      write(part);
    }
    --depth_;
    if (!parts.empty()) start_line();
    out_.append(close);
  }

  void start_line() {
    if (!style_.indent) return;
    out_.append("\n");
    for (int level = 0; level < depth_; ++level) out_.append(*style_.indent);
  }

  void write_string(const Text& text) {
    out_.append("\"");
    append_escaped(out_, text, [&](uint32_t code) -> std::string {
      if (code == '\b') return "\\b";
      if (code == '\f') return "\\f";
      std::string escaped = short_escape(code, '"');
      if (!escaped.empty() || (code >= ' ' && (code <= '~' || !style_.ensure_ascii)))
        return escaped;
      if (code < 0x10000) return fmt::format("\\u{:04x}", code);
      return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((code - 0x10000) >> 10),
                         0xDC00 + (code & 0x3FF));
    });
    out_.append("\"");
  }

  Text& out_;
  const JsonStyle& style_;
  int depth_ = 0;
};

}  // namespace

Text to_text(const Value& value) {
  if (value.is_string()) return value.text();
  return value.is_defined() ? to_repr(value) : Text();
}

Text to_repr(const Value& value) {
  Text out;
  append_repr(out, value);
  return out;
}

Text to_json(const Value& value, const JsonStyle& style) {
  Text out;
  JsonWriter(out, style).write(value);
  return out;
}

Value escape_html(const Value& value) {
  if (value.type() == Type::markup) return value;
  Text out;
  append_escaped(out, to_text(value), [](uint32_t code) -> std::string {
    if (code == '&') return "&amp;";
    if (code == '<') return "&lt;";
    if (code == '>') return "&gt;";
    return code == '"' || code == '\'' ? fmt::format("&#{};", code) : "";
  });
  return {std::move(out), Type::markup};
}

}  // namespace shardwright::jinja
