#pragma once

#include "text/jinja/value.h"

// Python's operators and protocols, as Jinja applies them.
namespace shardwright::jinja {

using Operator = Value (*)(const Value& left, const Value& right);

/// The arithmetic or comparison written `symbol`, such as "//" or "not in"; or null.
Operator find_operator(std::string_view symbol);

bool is_less(const Value& left, const Value& right);
bool contains(const Value& container, const Value& item);
int64_t length(const Value& value);
/// What a loop over `value` visits.
Items iterate(const Value& value);

/// `object.name`, which prefers a method to an entry.
Value get_attribute(const Value& object, std::string_view name);
/// `object[key]`, which prefers an entry to a method.
Value get_item(const Value& object, const Value& key);
/// `object[start:stop:step]`, with none for what is left out.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace shardwright::jinja
