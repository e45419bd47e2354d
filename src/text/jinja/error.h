#pragma once

#include <string_view>

#include "base/error.h"

namespace shardwright::jinja {

/// A failed operation on values. The evaluator adds the template's name and line.
class Error : public InputError {
 public:
  using InputError::InputError;
};

[[noreturn]] inline void fail_at(std::string_view name, int line, std::string_view reason) {
  throw InputError("{}, line {}: {}", name, line, reason);
}

}  // namespace shardwright::jinja
