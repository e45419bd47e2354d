#pragma once

#include <cstdlib>
#include <initializer_list>
#include <optional>
#include <set>
#include <string>

namespace shardwright {

/// The value of the first of these environment variables that is set and not empty.
inline std::optional<std::string> first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return std::nullopt;
}

/// Sets a variable for a library to read, unless the user has. A later call may change it.
inline void default_variable(const char* name, const std::string& value) {
  static std::set<std::string> ours;
  if (std::getenv(name) != nullptr && !ours.contains(name)) return;
  ours.insert(name);
  setenv(name, value.c_str(), /*overwrite=*/1);
}

}  // namespace shardwright
