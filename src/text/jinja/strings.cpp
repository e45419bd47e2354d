#include "text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <charconv>

#include "text/jinja/error.h"
#include "text/jinja/print.h"

namespace shardwright::jinja {
namespace {

constexpr size_t kNotFound = std::string::npos;

std::vector<Range> runs_of_space(std::string_view bytes) {
  std::vector<Range> runs;
  for (const Character character : characters(bytes)) {
    if (!is_space(character.code)) continue;
    if (runs.empty() || runs.back().end != character.bytes.begin) runs.push_back(character.bytes);
    runs.back().end = character.bytes.end;
  }
  return runs;
}

/// In ascending order. Where occurrences overlap, the one nearer to `from` is taken.
std::vector<Range> occurrences(std::string bytes, std::string part, Ends from) {
  if (from == Ends::right) {
    std::ranges::reverse(bytes);
    std::ranges::reverse(part);
  }
  std::vector<Range> found;
  for (size_t at = bytes.find(part); at != kNotFound; at = bytes.find(part, at + part.size())) {
    const size_t begin = from == Ends::right ? bytes.size() - at - part.size() : at;
    found.push_back(Range{0, std::ssize(part)}.shifted(static_cast<int64_t>(begin)));
  }
  if (from == Ends::right) std::ranges::reverse(found);
  return found;
}

void keep_at_most(std::vector<Range>& ranges, int64_t limit, Ends from) {
  if (limit < 0 || limit >= std::ssize(ranges)) return;
  if (from == Ends::right) ranges.erase(ranges.begin(), ranges.end() - limit);
  ranges.resize(limit);
}

bool is_line_end(char32_t code) {
  return std::u32string_view(U"\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029").find(code) != kNotFound;
}

bool has_case(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

bool starts_word(char32_t previous, Case wanted) {
  if (wanted == Case::title) return !has_case(previous);
  return wanted == Case::jinja_title &&
         (is_space(previous) || std::u32string_view(U"-({[<").find(previous) != kNotFound);
}

/// Some letters, such as the German sharp s, have a capital of several letters. Case folding spells
/// them out.
std::string upper_case(char32_t code, bool first_only) {
  const auto letter = static_cast<int32_t>(code);
  std::vector<int32_t> letters(4);
  letters.resize(utf8proc_decompose_char(letter, letters.data(), 4, UTF8PROC_CASEFOLD, nullptr));
  if (letters.size() == 1 || utf8proc_isupper(letter) != 0) letters = {letter};
  std::string result;
  for (const int32_t part : letters) {
    if (!first_only) {
      result += to_utf8(utf8proc_toupper(part));
    } else {
      result += to_utf8(result.empty() ? utf8proc_totitle(part) : part);
    }
  }
  return result;
}

std::string lower_case(char32_t code, bool ends_word) {
  if (code == U'İ') return "i\u0307";
  if (code == U'Σ' && ends_word) return "ς";
  return to_utf8(utf8proc_tolower(static_cast<int32_t>(code)));
}

const Value& format_field(std::string_view field, const Arguments& arguments, size_t& next) {
  for (const auto& [name, value] : arguments.named) {
    if (name.bytes() == field) return value;
  }
  size_t index = field.empty() ? next++ : kNotFound;
  const char* end = field.data() + field.size();
  if (std::from_chars(std::to_address(field.begin()), end, index).ptr != end ||
      index >= arguments.positional.size()) {
    throw Error("the format field {{{}}} has no argument, or is not supported", field);
  }
  return arguments.positional[index];
}

}  // namespace

Text strip(const Text& text, const Value& unwanted, Ends ends) {
  return text.slice(unwanted.is_none() ? without_space(text.bytes(), ends)
                                       : without_characters(text.bytes(), unwanted.bytes(), ends));
}

Text replace(const Text& text, std::string_view old, const Text& with, int64_t limit) {
  std::vector<Range> places;
  if (old.empty()) {
    places.push_back({0, 0});
    for (const Character character : characters(text.bytes())) {
      places.push_back({character.bytes.end, character.bytes.end});
    }
  } else {
    places = occurrences(text.bytes(), std::string(old), Ends::left);
  }
  keep_at_most(places, limit, Ends::left);
  Text result;
  int64_t copied = 0;
  for (const Range place : places) {
    result.append(text, {copied, place.begin});
    result.append(with);
    copied = place.end;
  }
  result.append(text, {copied, text.size()});
  return result;
}

Text join(const Items& items, const Text& separator) {
  Text result;
  for (const Value& item : items) {
    if (&item != items.data()) result.append(separator);
    result.append(item.text());
  }
  return result;
}

Items split(const Text& text, const Value& separator, int64_t limit, Ends from) {
  const bool at_space = separator.is_none();
  if (!at_space && separator.bytes().empty()) throw Error("cannot split at an empty separator");
  const Text whole = at_space ? strip(text, nullptr, from) : text;
  std::vector<Range> cuts =
      at_space ? runs_of_space(whole.bytes()) : occurrences(whole.bytes(), separator.bytes(), from);
  keep_at_most(cuts, limit, from);
  cuts.push_back({whole.size(), whole.size()});
  Items parts;
  int64_t begin = 0;
  for (const Range cut : cuts) {
    if (!at_space || begin < cut.begin) parts.emplace_back(whole.slice({begin, cut.begin}));
    begin = cut.end;
  }
  return parts;
}

Items split_lines(const Text& text, bool keep_ends) {
  Items lines;
  int64_t begin = 0;
  for (const auto [code, bytes] : characters(text.bytes())) {
    if (bytes.begin < begin || !is_line_end(code)) continue;
    const int64_t end = bytes.end + (code == '\r' && text.bytes()[bytes.end] == '\n' ? 1 : 0);
    lines.emplace_back(text.slice({begin, keep_ends ? end : bytes.begin}));
    begin = end;
  }
  if (begin < text.size()) lines.emplace_back(text.slice({begin, text.size()}));
  return lines;
}

Text change_case(const Text& text, Case wanted) {
  const std::vector<Character> all = characters(text.bytes());
  Text result;
  for (size_t index = 0; index < all.size(); ++index) {
    const auto [code, bytes] = all[index];
    const bool first = index == 0;
    const bool raise = wanted == Case::upper ||
                       (first ? wanted != Case::lower : starts_word(all[index - 1].code, wanted));
    const bool ends_word = !first && has_case(all[index - 1].code) &&
                           (index + 1 == all.size() || !has_case(all[index + 1].code));
    result.append(raise ? upper_case(code, wanted == Case::capitalized || wanted == Case::title)
                        : lower_case(code, ends_word),
                  text.mark_at(bytes.begin));
  }
  return result;
}

Text format_percent(const Text& pattern, const Items& values) {
  Text result;
  size_t used = 0;
  for (int64_t at = 0; at < pattern.size(); ++at) {
    const bool is_percent = pattern.bytes()[at] == '%';
    if (is_percent) ++at;
    if (!is_percent || pattern.bytes()[at] == '%') {
      result.append(pattern, {at, at + 1});
      continue;
    }
    if (used == values.size()) throw Error("the format has too few arguments");
    const Value& value = values[used++];
    const char kind = pattern.bytes()[at];
    if (kind != 's' && kind != 'r' && kind != 'd') {
      throw Error("only %s, %r, %d and %% are supported in a format");
    }
    result.append(kind == 's' ? to_text(value) : to_repr(kind == 'd' ? value.integer() : value));
  }
  if (used != values.size()) throw Error("the format has too many arguments");
  return result;
}

Text format_braces(const Text& pattern, const Arguments& arguments) {
  const std::string& bytes = pattern.bytes();
  Text result;
  size_t next = 0;
  for (int64_t at = 0; at < pattern.size(); ++at) {
    const bool is_brace = bytes[at] == '{' || bytes[at] == '}';
    if (!is_brace || bytes[at + 1] == bytes[at]) {
      result.append(pattern, {at, at + 1});
      at += is_brace ? 1 : 0;
      continue;
    }
    const size_t close = bytes.find('}', at);
    if (bytes[at] == '}' || close == kNotFound) throw Error("the format has an unmatched brace");
    result.append(to_text(format_field(bytes.substr(at + 1, close - at - 1), arguments, next)));
    at = static_cast<int64_t>(close);
  }
  return result;
}

}  // namespace shardwright::jinja
