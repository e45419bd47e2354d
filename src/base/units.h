#pragma once

#include <cstdint>
#include <string>

namespace shardwright {

/// "269 MB", "1.50 GB": powers of 1000.
std::string format_bytes(int64_t bytes);

/// "512", "135M", "8.03B".
std::string format_count(int64_t count);

/// "42s", "3m05s", "2h07m".
std::string format_duration(double seconds);

}  // namespace shardwright
