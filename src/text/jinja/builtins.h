#pragma once

#include <map>

#include "text/jinja/value.h"

// What a template can call by name. Each `find_` function returns null for an unknown name.
namespace shardwright::jinja {

/// A filter, test or method: `self` is the value to its left.
using Builtin = Value (*)(const Value& self, const Arguments& arguments);
using Builtins = std::map<std::string_view, Builtin>;

inline Builtin find_in(const Builtins& table, std::string_view name) {
  const auto found = table.find(name);
  return found == table.end() ? nullptr : found->second;
}

template <auto kFunction>
Value without_arguments(const Value& self, const Arguments& arguments) {
  arguments.bind({});
  return kFunction(self);
}

Builtin find_filter(std::string_view name);
/// The filters that take a sequence, which `find_filter` includes.
Builtin find_sequence_filter(std::string_view name);
Builtin find_test(std::string_view name);
Builtin find_method(const Value& self, std::string_view name);
const Value* find_global(std::string_view name);

}  // namespace shardwright::jinja
