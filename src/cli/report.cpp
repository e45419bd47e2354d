#include "cli/report.h"

#include <nlohmann/json.hpp>
#include <unistd.h>

#include <cstdlib>

namespace shardwright {
namespace {

std::string quote(const nlohmann::json& value) {
  return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

Report& Report::put(std::string_view name, const std::string& text, const std::string& json) {
  lines_.push_back(fmt::format("{}: {}", name, text));
  members_.push_back(fmt::format("\"{}\": {}", name, json.empty() ? text : json));
  return *this;
}

Report& Report::add(std::string_view name, double value) {
  return put(name, fmt::format("{:.6g}", value), nlohmann::json(value).dump());
}

Report& Report::add(std::string_view name, const std::string& text) {
  return put(name, text, quote(text));
}

Report& Report::add(std::string_view name, const std::vector<std::vector<std::string>>& lists) {
  return put(name, nlohmann::json(lists).dump());
}

Report& Report::add(std::string_view name, const std::vector<std::string>& texts) {
  for (const std::string& text : texts) lines_.push_back(fmt::format("{}: {}", name, text));
  members_.push_back(fmt::format("\"{}\": {}", name, quote(texts)));
  return *this;
}

Report& Report::add(std::string_view name, const std::vector<Report>& entries) {
  std::vector<std::string> objects;
  lines_.push_back(fmt::format("{}:", name));
  for (const Report& entry : entries) {
    lines_.push_back(fmt::format("  {}", fmt::join(entry.lines_, ", ")));
    objects.push_back(fmt::format("{{{}}}", fmt::join(entry.members_, ", ")));
  }
  members_.push_back(fmt::format("\"{}\": [{}]", name, fmt::join(objects, ", ")));
  return *this;
}

Report& Report::add(std::string_view name, const Report& inner) {
  for (const std::string& line : inner.lines_) lines_.push_back(fmt::format("{}.{}", name, line));
  members_.push_back(fmt::format("\"{}\": {{{}}}", name, fmt::join(inner.members_, ", ")));
  return *this;
}

void Report::print(bool json) const {
  if (json) {
    fmt::print("{{{}}}\n", fmt::join(members_, ", "));
  } else {
    for (const std::string& line : lines_) fmt::print("{}\n", line);
  }
}

bool prints_in_colour() { return isatty(STDOUT_FILENO) == 1 && getenv("NO_COLOR") == nullptr; }

}  // namespace shardwright
