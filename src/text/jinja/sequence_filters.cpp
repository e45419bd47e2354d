#include <algorithm>

#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace shardwright::jinja {
namespace {

/// Follows an `attribute` argument, such as "function.name" or "0". None is the item itself.
Value follow(Value item, const Value& path) {
  if (path.is_none()) return item;
  if (!path.is_string()) return get_item(item, path);
  for (const Value& step : split(path.text(), Value::string("."), -1, Ends::left)) {
    const bool is_index = step.bytes().find_first_not_of("0123456789") == std::string::npos;
    item = get_item(item, is_index ? find_filter("int")(step, {}) : step);
  }
  return item;
}

/// Pairs of the key to compare by and the item.
Entries keyed(const Items& items, const Value& case_sensitive, const Value& path) {
  Entries entries;
  for (const Value& item : items) {
    Value key = follow(item, path);
    if (key.is_string() && !case_sensitive.is_true()) key = change_case(key.text(), Case::lower);
    entries.emplace_back(key, item);
  }
  return entries;
}

Items sorted(Entries entries, bool descending) {
  std::ranges::stable_sort(entries, [&](const auto& left, const auto& right) {
    return descending ? is_less(right.first, left.first) : is_less(left.first, right.first);
  });
  Items items;
  for (const auto& entry : entries) items.push_back(entry.second);
  return items;
}

/// Calls the filter or test that is named by argument `at`, with the arguments after it.
Value call_named(Builtin (*find)(std::string_view), const Value& item, const Arguments& arguments,
                 int64_t at) {
  const std::string& name = arguments.positional[at].bytes();
  const Builtin builtin = find(name);
  if (builtin == nullptr) throw Error("the filter or test '{}' is not supported", name);
  return builtin(
      item, {{arguments.positional.begin() + at + 1, arguments.positional.end()}, arguments.named});
}

/// Jinja's `map` and `select` take anything false, none included, as empty.
Items items_if_any(const Value& self) { return self.is_true() ? iterate(self) : Items(); }

template <bool kKeep, bool kByAttribute>
Value select(const Value& self, const Arguments& arguments) {
  const int64_t test_at = kByAttribute ? 1 : 0;
  if (std::ssize(arguments.positional) < test_at) throw Error("the attribute's name is missing");
  Items kept;
  for (const Value& item : items_if_any(self)) {
    Value verdict = kByAttribute ? follow(item, arguments.positional[0]) : item;
    if (std::ssize(arguments.positional) > test_at) {
      verdict = call_named(find_test, verdict, arguments, test_at);
    }
    if (verdict.is_true() == kKeep) kept.push_back(item);
  }
  return {std::move(kept), Type::generator};
}

Value map(const Value& self, const Arguments& arguments) {
  Items items = items_if_any(self);
  for (Value& item : items) {
    if (arguments.positional.empty()) {
      const Items given = arguments.bind({"attribute", {"default", nullptr}});
      item = follow(item, given[0]);
      if (!item.is_defined() && !given[1].is_none()) item = given[1];
    } else {
      item = call_named(find_filter, item, arguments, 0);
    }
  }
  return {std::move(items), Type::generator};
}

Value join_items(const Value& self, const Arguments& arguments) {
  const Items given = arguments.bind({{"d", Text()}, {"attribute", nullptr}});
  Items items = iterate(self);
  for (Value& item : items) item = to_text(follow(item, given[1]));
  return join(items, to_text(given[0]));
}

Value sort(const Value& self, const Arguments& arguments) {
  const Items given =
      arguments.bind({{"reverse", false}, {"case_sensitive", false}, {"attribute", nullptr}});
  return sorted(keyed(iterate(self), given[1], given[2]), given[0].is_true());
}

Value list_pairs(const Value& self) {
  if (!self.is_defined()) return {Items(), Type::generator};
  if (self.type() != Type::dict) self.refuse("a dict");
  return {get_attribute(self, "items").call({}).items(), Type::generator};
}

Value dictsort(const Value& self, const Arguments& arguments) {
  const Items given =
      arguments.bind({{"case_sensitive", false}, {"by", Text("key")}, {"reverse", false}});
  const std::string& by = given[1].bytes();
  if (by != "key" && by != "value") throw Error("dictsort sorts by 'key' or 'value', not '{}'", by);
  if (!self.is_defined()) self.refuse("a dict");
  return sorted(keyed(list_pairs(self).items(), given[0], int64_t{by == "key" ? 0 : 1}),
                given[2].is_true());
}

Value unique(const Value& self, const Arguments& arguments) {
  const Items given = arguments.bind({{"case_sensitive", false}, {"attribute", nullptr}});
  Items seen;
  Items kept;
  for (const auto& [key, item] : keyed(iterate(self), given[0], given[1])) {
    if (std::ranges::find(seen, key) != seen.end()) continue;
    seen.push_back(key);
    kept.push_back(item);
  }
  return {std::move(kept), Type::generator};
}

Value first(const Value& self) { return get_item(iterate(self), int64_t{0}); }
Value last(const Value& self) { return get_item(iterate(self), int64_t{-1}); }
Value to_list(const Value& self) { return iterate(self); }

template <bool kLargest>
Value extreme(const Value& self, const Arguments& arguments) {
  const Items given = arguments.bind({{"case_sensitive", false}, {"attribute", nullptr}});
  return first(sorted(keyed(iterate(self), given[0], given[1]), kLargest));
}

Value sum(const Value& self, const Arguments& arguments) {
  const Items given = arguments.bind({{"attribute", nullptr}, {"start", int64_t{0}}});
  Value total = given[1];
  for (const Value& item : iterate(self)) total = find_operator("+")(total, follow(item, given[0]));
  return total;
}

Value reverse(const Value& self) {
  if (self.is_string()) return get_slice(self, nullptr, nullptr, int64_t{-1});
  Items items = iterate(self);
  std::ranges::reverse(items);
  return {std::move(items), self.type() == Type::generator ? Type::list : Type::generator};
}

}  // namespace

Builtin find_sequence_filter(std::string_view name) {
  static const Builtins kFilters = {
      {"dictsort", dictsort},
      {"first", without_arguments<first>},
      {"items", without_arguments<list_pairs>},
      {"join", join_items},
      {"last", without_arguments<last>},
      {"list", without_arguments<to_list>},
      {"map", map},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"reject", select<false, false>},
      {"rejectattr", select<false, true>},
      {"reverse", without_arguments<reverse>},
      {"select", select<true, false>},
      {"selectattr", select<true, true>},
      {"sort", sort},
      {"sum", sum},
      {"unique", unique},
  };
  return find_in(kFilters, name);
}

}  // namespace shardwright::jinja
