#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "text/jinja/text.h"

namespace shardwright::jinja {

/// Python's types, as far as a template can tell them apart.
enum class Type {
  undefined,
  none,
  boolean,
  integer,
  floating,
  string,
  markup,  ///< A string that passed `|safe`, and so escapes what `+` adds to it.
  list,
  tuple,
  range,
  view,       ///< Of a dict's keys, values or items.
  generator,  ///< The result of `map`, `select` and the like: always true, and without a length.
  dict,
  name_space,
  loop,
  function,
};

/// Data nests no deeper than this, so that whatever walks it may recurse.
inline constexpr int kMaxDataDepth = 64;

class Value;
struct Arguments;
using Items = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;
using Function = std::function<Value(const Arguments&)>;

/// Cheap to copy. Only a namespace can be changed. The accessors throw Error on a wrong type.
class Value {
 public:
  Value() : Value(nullptr) {}
  Value(std::nullptr_t) : type_(Type::none) {}
  Value(std::same_as<bool> auto value) : type_(Type::boolean), data_(int64_t{value}) {}
  Value(int64_t value) : type_(Type::integer), data_(value) {}
  Value(double value) : type_(Type::floating), data_(value) {}
  Value(Text text, Type type = Type::string);
  Value(Items items, Type type = Type::list);
  Value(Entries entries, Type type = Type::dict, Label label = kNoLabel);
  /// `reason` is the error to give if the value is put to use.
  static Value undefined(std::string_view reason);
  static Value string(std::string_view bytes) { return Text(bytes); }
  static Value function(Function body);

  Type type() const { return type_; }
  std::string_view type_name() const;
  Label label() const { return label_; }

  bool is_defined() const { return type_ != Type::undefined; }
  bool is_none() const { return type_ == Type::none; }
  bool is_integer() const { return type_ == Type::integer || type_ == Type::boolean; }
  bool is_number() const { return is_integer() || type_ == Type::floating; }
  bool is_string() const { return type_ == Type::string || type_ == Type::markup; }
  bool is_indexed() const { return Type::list <= type_ && type_ <= Type::range; }
  bool has_items() const { return Type::list <= type_ && type_ <= Type::generator; }
  bool has_entries() const { return Type::dict <= type_ && type_ <= Type::loop; }
  bool is_true() const;

  int64_t integer() const;
  double number() const;
  const Text& text() const;
  const std::string& bytes() const { return text().bytes(); }
  const Items& items() const;
  const Entries& entries() const;
  Value call(const Arguments& arguments) const;

  /// The entry with this key, or null.
  const Value* find(const Value& key) const;
  const Value* find(std::string_view key) const;
  /// Sets an entry of a namespace.
  void assign(std::string_view key, const Value& value) const;

  /// Throws Error to say that `expected` was needed in place of this value.
  [[noreturn]] void refuse(std::string_view expected) const;

  bool operator==(const Value& other) const;

 private:
  template <typename Content>
  Content& content() const {
    return *std::get<std::shared_ptr<Content>>(data_);
  }
  void make_room_for(const Value& part);

  Type type_;
  Label label_ = kNoLabel;
  int depth_ = 0;
  std::variant<int64_t, double, std::shared_ptr<const Text>, std::shared_ptr<const Items>,
               std::shared_ptr<Entries>, std::shared_ptr<const Function>>
      data_;
};

/// Adds an entry, or replaces the value of the one with the same key.
void put(Entries& entries, const Value& key, const Value& value);

struct Parameter {
  Parameter(const char* required) : name(required), is_required(true) {}
  Parameter(const char* optional, Value otherwise)
      : name(optional), fallback(std::move(otherwise)) {}

  std::string_view name;
  Value fallback;
  bool is_required = false;
};

struct Arguments {
  Items positional;
  Entries named;

  /// One value for each parameter, by Python's rules.
  Items bind(std::initializer_list<Parameter> parameters) const;
};

}  // namespace shardwright::jinja
