#include "base/units.h"

#include <fmt/format.h>

#include <array>
#include <cmath>

namespace shardwright {
namespace {

std::string three_digits(int64_t amount, const std::array<const char*, 5>& suffixes) {
  auto value = static_cast<double>(amount);
  size_t power = 0;
  for (; value >= 999.5 && power + 1 < suffixes.size(); ++power) value /= 1000;
  const int decimals = power == 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return fmt::format("{:.{}f}{}", value, decimals, suffixes[power]);
}

}  // namespace

std::string format_bytes(int64_t bytes) {
  return three_digits(bytes, {" B", " kB", " MB", " GB", " TB"});
}

std::string format_count(int64_t count) { return three_digits(count, {"", "k", "M", "B", "T"}); }

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
}

}  // namespace shardwright
