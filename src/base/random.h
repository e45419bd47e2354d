#pragma once

#include <cstdint>
#include <string_view>

namespace shardwright {

/// Counter-based random numbers: each is a pure function of (seed, name, position). Any rank can
/// draw any part of a stream, in any order, and get what every other rank would.
class RandomStream {
 public:
  RandomStream(uint64_t seed, std::string_view name);

  /// An independent stream, such as the one for an epoch or a step.
  RandomStream child(uint64_t index) const { return RandomStream(bits(index)); }

  uint64_t bits(uint64_t position) const { return mix(key_ + mix(position + kGoldenRatio)); }

  /// A standard normal value.
  float normal(uint64_t position) const;

 private:
  static constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;

  explicit RandomStream(uint64_t key) : key_(key) {}

  // The finaliser of SplitMix64: a bijection in which every input bit moves every output bit.
  static constexpr uint64_t mix(uint64_t value) {
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
  }

  uint64_t key_;
};

}  // namespace shardwright
