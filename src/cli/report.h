#pragma once

#include <fmt/ranges.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shardwright {

/// What a command prints on standard output: a line for each field, or one JSON object.
class Report {
 public:
  Report& add(std::string_view name, int64_t value) { return put(name, fmt::to_string(value)); }
  Report& add(std::string_view name, double value);
  Report& add_truth(std::string_view name, bool value) { return put(name, fmt::to_string(value)); }
  Report& add(std::string_view name, const std::string& text);
  Report& add(std::string_view name, const std::vector<int32_t>& values) {
    return put(name, fmt::format("{}", values));
  }
  Report& add(std::string_view name, const std::vector<std::vector<std::string>>& lists);
  /// In text, a line for each entry.
  Report& add(std::string_view name, const std::vector<std::string>& texts);
  Report& add(std::string_view name, const std::vector<Report>& entries);
  /// An object in JSON; in text, its fields follow under dotted names.
  Report& add(std::string_view name, const Report& inner);
  Report& add(std::string_view name, std::optional<double> value) {
    return value ? add(name, *value) : *this;
  }

  void print(bool json) const;

 private:
  Report& put(std::string_view name, const std::string& text, const std::string& json = "");

  std::vector<std::string> lines_;
  std::vector<std::string> members_;
};

/// Whether standard output is a terminal, and the user has not set NO_COLOR.
bool prints_in_colour();

}  // namespace shardwright
