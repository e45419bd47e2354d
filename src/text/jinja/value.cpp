#include "text/jinja/value.h"

#include <algorithm>
#include <array>
#include <span>

#include "text/jinja/error.h"

namespace shardwright::jinja {
namespace {

// Namespaces and functions count as deeper than a namespace may hold. So no value can hold itself,
// and no macro can outlive the scope that defined it.
constexpr int kObjectDepth = kMaxDataDepth + 1;
constexpr int kMaxValueDepth = 2 * kMaxDataDepth;

constexpr std::array<std::string_view, 16> kTypeNames = {
    "an undefined value", "none",          "a boolean", "an integer",  "a float",
    "a string",           "a safe string", "a list",    "a tuple",     "a range",
    "a dict view",        "a generator",   "a dict",    "a namespace", "a loop",
    "a function"};

}  // namespace

Value::Value(Text text, Type type)
    : type_(type), data_(std::make_shared<const Text>(std::move(text))) {}

Value::Value(Items items, Type type) : type_(type) {
  for (const Value& item : items) make_room_for(item);
  data_ = std::make_shared<const Items>(std::move(items));
}

Value::Value(Entries entries, Type type, Label label) : type_(type), label_(label) {
  for (const auto& [key, value] : entries) {
    make_room_for(key);
    make_room_for(value);
  }
  if (type == Type::name_space) depth_ = std::max(depth_, kObjectDepth);
  data_ = std::make_shared<Entries>(std::move(entries));
}

Value Value::undefined(std::string_view reason) { return {Text(reason), Type::undefined}; }

Value Value::function(Function body) {
  Value result;
  result.type_ = Type::function;
  result.depth_ = kObjectDepth;
  result.data_ = std::make_shared<const Function>(std::move(body));
  return result;
}

void Value::make_room_for(const Value& part) {
  if (part.depth_ >= kMaxValueDepth)
    throw Error("lists and dicts nest more than {} deep", kMaxValueDepth);
  depth_ = std::max(depth_, part.depth_ + 1);
}

std::string_view Value::type_name() const { return kTypeNames.at(static_cast<size_t>(type_)); }

void Value::refuse(std::string_view expected) const {
  if (!is_defined()) throw Error("{}", content<const Text>().bytes());
  throw Error("expected {}, but got {}", expected, type_name());
}

bool Value::is_true() const {
  if (is_number()) return number() != 0;
  if (is_string()) return !text().empty();
  if (has_items()) return type_ == Type::generator || !items().empty();
  if (type_ == Type::dict) return !entries().empty();
  return is_defined() && !is_none();
}

int64_t Value::integer() const {
  if (!is_integer()) refuse("an integer");
  return std::get<int64_t>(data_);
}

double Value::number() const {
  if (!is_number()) refuse("a number");
  return is_integer() ? static_cast<double>(integer()) : std::get<double>(data_);
}

const Text& Value::text() const {
  if (!is_string()) refuse("a string");
  return content<const Text>();
}

const Items& Value::items() const {
  if (!has_items()) refuse("a list");
  return content<const Items>();
}

const Entries& Value::entries() const {
  if (!has_entries()) refuse("a dict");
  return content<Entries>();
}

Value Value::call(const Arguments& arguments) const {
  if (type_ != Type::function) refuse("a function");
  return content<const Function>()(arguments);
}

const Value* Value::find(const Value& key) const {
  for (const auto& [name, value] : entries()) {
    if (name == key) return &value;
  }
  return nullptr;
}

const Value* Value::find(std::string_view key) const {
  for (const auto& [name, value] : entries()) {
    if (name.is_string() && name.bytes() == key) return &value;
  }
  return nullptr;
}

void Value::assign(std::string_view key, const Value& value) const {
  if (type_ != Type::name_space) refuse("a namespace to assign to");
  if (value.depth_ >= kObjectDepth) {
    throw Error("a namespace cannot hold a namespace, a function, or data more than {} deep",
                kMaxDataDepth);
  }
  put(content<Entries>(), string(key), value);
}

bool Value::operator==(const Value& other) const {
  if (is_integer() && other.is_integer()) return integer() == other.integer();
  if (is_number() && other.is_number()) return number() == other.number();
  if (is_string() && other.is_string()) return bytes() == other.bytes();
  if (type_ != other.type_) return false;
  if (!is_defined() || data_ == other.data_) return true;
  if (is_indexed() || type_ == Type::view) return items() == other.items();
  if (type_ != Type::dict || entries().size() != other.entries().size()) return false;
  return std::ranges::all_of(entries(), [&](const auto& entry) {
    const Value* value = other.find(entry.first);
    return value != nullptr && *value == entry.second;
  });
}

void put(Entries& entries, const Value& key, const Value& value) {
  for (auto& entry : entries) {
    if (entry.first == key) {
      entry.second = value;
      return;
    }
  }
  entries.emplace_back(key, value);
}

Items Arguments::bind(std::initializer_list<Parameter> parameters) const {
  if (positional.size() > parameters.size()) {
    throw Error("expected at most {} arguments, but got {}", parameters.size(), positional.size());
  }
  const std::span rest(parameters.begin() + positional.size(), parameters.end());
  for (const auto& entry : named) {
    const std::string_view name = entry.first.bytes();
    if (std::ranges::find(rest, name, &Parameter::name) == rest.end()) {
      throw Error("unexpected argument '{}'", name);
    }
  }
  Items values = positional;
  for (const Parameter& parameter : rest) {
    const auto given = std::ranges::find_if(
        named, [&](const auto& entry) { return entry.first.bytes() == parameter.name; });
    if (given == named.end() && parameter.is_required) {
      throw Error("the argument '{}' is missing", parameter.name);
    }
    values.push_back(given == named.end() ? parameter.fallback : given->second);
  }
  return values;
}

}  // namespace shardwright::jinja
