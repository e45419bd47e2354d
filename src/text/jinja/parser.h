#pragma once

#include "text/jinja/syntax.h"

namespace shardwright::jinja {

/// Throws InputError, with `name` and the line, on syntax, filters and tests that it does not know.
Block parse(std::string_view name, std::string_view source);

}  // namespace shardwright::jinja
