#include "base/random.h"

#include <cmath>
#include <numbers>

namespace shardwright {

RandomStream::RandomStream(uint64_t seed, std::string_view name) : key_(mix(seed + kGoldenRatio)) {
  for (const unsigned char byte : name) key_ = bits(byte);
}

float RandomStream::normal(uint64_t position) const {
  // Box-Muller on two 24-bit uniforms. The first lies in (0, 1], so its logarithm is finite.
  const uint64_t draw = bits(position);
  const float radius = static_cast<float>((draw >> 40) + 1) * 0x1p-24F;
  const float turn = static_cast<float>(draw & 0xffffff) * 0x1p-24F;
  return std::sqrt(-2 * std::log(radius)) * std::cos(2 * std::numbers::pi_v<float> * turn);
}

}  // namespace shardwright
