// The tests that follow `is`.

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

namespace shardwright::jinja {
namespace {

template <Type... kTypes>
Value has_type(const Value& self, const Arguments& arguments) {
  arguments.bind({});
  return ((self.type() == kTypes) || ...);
}

/// An undefined value passes, since it acts as an empty sequence.
bool is_sequence(const Value& self) {
  return !self.is_defined() || self.is_string() || self.is_indexed() || self.type() == Type::dict;
}

bool is_iterable(const Value& self) { return is_sequence(self) || self.has_items(); }
bool is_defined(const Value& self) { return self.is_defined(); }

template <bool kWanted>
bool is_boolean(const Value& self) {
  return self.type() == Type::boolean && self.is_true() == kWanted;
}

template <int64_t kRemainder>
bool has_parity(const Value& self) {
  return find_operator("%")(self, int64_t{2}) == kRemainder;
}

Value is_divisible(const Value& self, const Arguments& arguments) {
  return !find_operator("%")(self, arguments.bind({"num"})[0]).is_true();
}

Value is_same(const Value& self, const Arguments& arguments) {
  const Value other = arguments.bind({"other"})[0];
  if (!other.is_none() && other.type() != Type::boolean) other.refuse("none or a boolean");
  return self.type() == other.type() && self == other;
}

template <char... kSymbol>
Value compare(const Value& self, const Arguments& arguments) {
  return find_operator(std::string{kSymbol...})(self, arguments.bind({"other"})[0]);
}

}  // namespace

Builtin find_test(std::string_view name) {
  static const Builtins kTests = {
      {"boolean", has_type<Type::boolean>},
      {"callable", has_type<Type::function, Type::undefined>},
      {"defined", without_arguments<is_defined>},
      {"divisibleby", is_divisible},
      {"even", without_arguments<has_parity<0>>},
      {"false", without_arguments<is_boolean<false>>},
      {"float", has_type<Type::floating>},
      {"in", compare<'i', 'n'>},
      {"integer", has_type<Type::integer>},
      {"iterable", without_arguments<is_iterable>},
      {"mapping", has_type<Type::dict>},
      {"none", has_type<Type::none>},
      {"number", has_type<Type::boolean, Type::integer, Type::floating>},
      {"odd", without_arguments<has_parity<1>>},
      {"sameas", is_same},
      {"sequence", without_arguments<is_sequence>},
      {"string", has_type<Type::string, Type::markup>},
      {"true", without_arguments<is_boolean<true>>},
      {"undefined", has_type<Type::undefined>},
      {"==", compare<'=', '='>},
      {"eq", compare<'=', '='>},
      {"equalto", compare<'=', '='>},
      {"!=", compare<'!', '='>},
      {"ne", compare<'!', '='>},
      {"<", compare<'<'>},
      {"lt", compare<'<'>},
      {"lessthan", compare<'<'>},
      {"<=", compare<'<', '='>},
      {"le", compare<'<', '='>},
      {">", compare<'>'>},
      {"gt", compare<'>'>},
      {"greaterthan", compare<'>'>},
      {">=", compare<'>', '='>},
      {"ge", compare<'>', '='>},
  };
  return find_in(kTests, name);
}

}  // namespace shardwright::jinja
