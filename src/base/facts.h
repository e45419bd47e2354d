#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <tuple>
#include <vector>

namespace shardwright {

/// Something that two machines of a job, or a job and its checkpoint, should agree on.
struct Fact {
  std::string name;
  std::string value;

  auto fields() { return std::tie(name, value); }
};

using Facts = std::vector<Fact>;

/// "NAME is THIS here, but THAT there" for each fact that both have and that differs.
inline std::vector<std::string> differences(const Facts& first, std::string_view first_place,
                                            const Facts& second, std::string_view second_place) {
  std::vector<std::string> found;
  for (const auto& [name, value] : first) {
    const auto other = std::ranges::find(second, name, &Fact::name);
    if (other == second.end() || other->value == value) continue;
    found.push_back(fmt::format("{} is {} {}, but {} {}", name, value, first_place, other->value,
                                second_place));
  }
  return found;
}

}  // namespace shardwright
