// Python's methods. As in Jinja's immutable sandbox, none of them changes its object.

#include <algorithm>

#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"

namespace shardwright::jinja {
namespace {

constexpr int64_t kNoLimit = -1;

template <Ends kEnds>
Value strip_ends(const Value& self, const Arguments& arguments) {
  return strip(self.text(), arguments.bind({{"chars", nullptr}})[0], kEnds);
}

template <Ends kFrom>
Value split_from(const Value& self, const Arguments& arguments) {
  const Items given = arguments.bind({{"sep", nullptr}, {"maxsplit", kNoLimit}});
  return split(self.text(), given[0], given[1].integer(), kFrom);
}

Value lines(const Value& self, const Arguments& arguments) {
  return split_lines(self.text(), arguments.bind({{"keepends", false}})[0].is_true());
}

template <Ends kEnd>
Value has_affix(const Value& self, const Arguments& arguments) {
  const Value affixes = arguments.bind({"affix"})[0];
  const auto matches = [&](const Value& affix) {
    return kEnd == Ends::left ? self.bytes().starts_with(affix.bytes())
                              : self.bytes().ends_with(affix.bytes());
  };
  if (affixes.type() == Type::tuple) return std::ranges::any_of(affixes.items(), matches);
  return matches(affixes);
}

template <Ends kEnd>
Value remove_affix(const Value& self, const Arguments& arguments) {
  if (!has_affix<kEnd>(self, arguments).is_true()) return self;
  const int64_t size = arguments.bind({"affix"})[0].text().size();
  return self.text().slice(
      Range{0, self.text().size() - size}.shifted(kEnd == Ends::left ? size : 0));
}

template <Ends kFrom>
Value find_part(const Value& self, const Arguments& arguments) {
  const std::string_view bytes = self.bytes();
  const Value part = arguments.bind({"sub"})[0];
  const size_t at = kFrom == Ends::left ? bytes.find(part.bytes()) : bytes.rfind(part.bytes());
  return at == std::string::npos ? int64_t{-1} : std::ssize(characters(bytes.substr(0, at)));
}

Value count_parts(const Value& self, const Arguments& arguments) {
  return std::ssize(split(self.text(), arguments.bind({"sub"})[0].text(), kNoLimit, Ends::left)) -
         1;
}

Value replace_parts(const Value& self, const Arguments& arguments) {
  const Items given = arguments.bind({"old", "new", {"count", kNoLimit}});
  return replace(self.text(), given[0].bytes(), given[1].text(), given[2].integer());
}

Value join_parts(const Value& self, const Arguments& arguments) {
  return join(iterate(arguments.bind({"iterable"})[0]), self.text());
}

Value format_method(const Value& self, const Arguments& arguments) {
  return format_braces(self.text(), arguments);
}

template <Case kWanted>
Value change_case(const Value& self) {
  return change_case(self.text(), kWanted);
}

bool is_all_space(const Value& self) { return self.is_true() && is_blank(self.bytes()); }

Value get(const Value& self, const Arguments& arguments) {
  const Items given = arguments.bind({"key", {"default", nullptr}});
  const Value* value = self.find(given[0]);
  return value != nullptr ? *value : given[1];
}

Value keys(const Value& self) { return {iterate(self), Type::view}; }

Value values(const Value& self) {
  Items items;
  for (const auto& entry : self.entries()) items.push_back(entry.second);
  return {std::move(items), Type::view};
}

Value pairs(const Value& self) {
  Items items;
  for (const auto& [key, value] : self.entries())
    items.emplace_back(Items{key, value}, Type::tuple);
  return {std::move(items), Type::view};
}

Value count_items(const Value& self, const Arguments& arguments) {
  return std::ranges::count(self.items(), arguments.bind({"value"})[0]);
}

Value index_of(const Value& self, const Arguments& arguments) {
  const auto found = std::ranges::find(self.items(), arguments.bind({"value"})[0]);
  if (found == self.items().end()) throw Error("the value is not in the list");
  return found - self.items().begin();
}

Value cycle(const Value& self, const Arguments& arguments) {
  if (arguments.positional.empty()) throw Error("loop.cycle needs something to cycle through");
  return arguments.positional[self.find("index0")->integer() % arguments.positional.size()];
}

}  // namespace

Builtin find_method(const Value& self, std::string_view name) {
  static const Builtins kOfStrings = {
      {"capitalize", without_arguments<change_case<Case::capitalized>>},
      {"count", count_parts},
      {"endswith", has_affix<Ends::right>},
      {"find", find_part<Ends::left>},
      {"format", format_method},
      {"isspace", without_arguments<is_all_space>},
      {"join", join_parts},
      {"lower", without_arguments<change_case<Case::lower>>},
      {"lstrip", strip_ends<Ends::left>},
      {"removeprefix", remove_affix<Ends::left>},
      {"removesuffix", remove_affix<Ends::right>},
      {"replace", replace_parts},
      {"rfind", find_part<Ends::right>},
      {"rsplit", split_from<Ends::right>},
      {"rstrip", strip_ends<Ends::right>},
      {"split", split_from<Ends::left>},
      {"splitlines", lines},
      {"startswith", has_affix<Ends::left>},
      {"strip", strip_ends<Ends::both>},
      {"title", without_arguments<change_case<Case::title>>},
      {"upper", without_arguments<change_case<Case::upper>>},
  };
  static const Builtins kOfDicts = {
      {"get", get},
      {"items", without_arguments<pairs>},
      {"keys", without_arguments<keys>},
      {"values", without_arguments<values>},
  };
  static const Builtins kOfLists = {{"count", count_items}, {"index", index_of}};
  if (self.is_string()) return find_in(kOfStrings, name);
  if (self.is_indexed()) return find_in(kOfLists, name);
  if (self.type() == Type::dict) return find_in(kOfDicts, name);
  return self.type() == Type::loop && name == "cycle" ? cycle : nullptr;
}

}  // namespace shardwright::jinja
