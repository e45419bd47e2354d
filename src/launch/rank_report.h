#pragma once

#include <cstring>
#include <string>
#include <type_traits>

// A rank is a fork of its launcher, so a plain value can return to it as bytes.
namespace shardwright {

template <typename Value>
  requires std::is_trivially_copyable_v<Value>
std::string to_report(const Value& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <typename Value>
  requires std::is_trivially_copyable_v<Value>
Value from_report(const std::string& report) {
  Value value;
  std::memcpy(static_cast<void*>(&value), report.data(), sizeof value);
  return value;
}

}  // namespace shardwright
