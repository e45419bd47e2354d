#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace shardwright {

/// XXH3 in 64 bits. It catches accidents, not forgery. Pass one as the next's `seed` to chain them.
uint64_t checksum(std::string_view bytes, uint64_t seed = 0);

template <typename Element>
uint64_t checksum(std::span<const Element> elements, uint64_t seed = 0) {
  return checksum({reinterpret_cast<const char*>(elements.data()), elements.size_bytes()}, seed);
}

}  // namespace shardwright
