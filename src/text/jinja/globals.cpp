// Jinja's global functions, and the two that transformers adds.

#include <ctime>

#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/print.h"

namespace shardwright::jinja {
namespace {

/// The limit of Jinja's sandbox.
constexpr size_t kMaxRange = 100'000;

Value range(const Arguments& arguments) {
  const Items given = arguments.bind({"start", {"stop", nullptr}, {"step", int64_t{1}}});
  const bool from_zero = arguments.positional.size() == 1;
  const int64_t stop = given[from_zero ? 0 : 1].integer();
  const int64_t step = given[2].integer();
  if (step == 0) throw Error("a range's step cannot be zero");
  Items items;
  for (int64_t at = from_zero ? 0 : given[0].integer(); step > 0 ? at < stop : at > stop;) {
    if (items.size() == kMaxRange) throw Error("a range is limited to {} items", kMaxRange);
    items.emplace_back(at);
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return {std::move(items), Type::range};
}

Value dict(const Arguments& arguments) {
  if (arguments.positional.size() > 1) throw Error("expected at most one argument without a name");
  Entries entries = arguments.positional.empty() ? Entries() : arguments.positional[0].entries();
  for (const auto& [key, value] : arguments.named) put(entries, key, value);
  return entries;
}

Value name_space(const Arguments& arguments) {
  const Value initial = dict(arguments);
  Value result(Entries(), Type::name_space);
  for (const auto& [key, value] : initial.entries()) result.assign(key.bytes(), value);
  return result;
}

Value raise_exception(const Arguments& arguments) {
  throw Error("{}", to_text(arguments.bind({"message"})[0]).bytes());
}

Value strftime_now(const Arguments& arguments) {
  const std::string format = arguments.bind({"format"})[0].bytes();
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  // Python's `now()` has no time zone, so %z and %Z print nothing.
  local.tm_isdst = -1;
  local.tm_zone = "";
  std::string result(64 * format.size() + 1, '\0');
  result.resize(std::strftime(result.data(), result.size(), format.c_str(), &local));
  return Text(result);
}

}  // namespace

const Value* find_global(std::string_view name) {
  static const std::map<std::string_view, Value> kGlobals = {
      {"dict", Value::function(dict)},
      {"namespace", Value::function(name_space)},
      {"raise_exception", Value::function(raise_exception)},
      {"range", Value::function(range)},
      {"strftime_now", Value::function(strftime_now)},
  };
  const auto found = kGlobals.find(name);
  return found == kGlobals.end() ? nullptr : &found->second;
}

}  // namespace shardwright::jinja
