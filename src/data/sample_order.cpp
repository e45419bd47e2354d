#include "data/sample_order.h"

#include <bit>

#include "base/random.h"

namespace shardwright {
namespace {

// A Feistel network: a random permutation of the numbers of 2 * half_bits bits, with no table.
uint64_t permute(uint64_t value, int half_bits, const RandomStream& stream) {
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  uint64_t left = value >> half_bits;
  uint64_t right = value & mask;
  for (uint64_t round = 0; round < 8; ++round) {
    const uint64_t mixed = left ^ (stream.child(round).bits(right) & mask);
    left = right;
    right = mixed;
  }
  return left << half_bits | right;
}

}  // namespace

int64_t SampleOrder::at(int64_t position) const {
  if (!shuffle) return position % samples;
  const RandomStream epoch = RandomStream(seed, "sample order").child(position / samples);
  const auto count = static_cast<uint64_t>(samples);
  const int half_bits = (static_cast<int>(std::bit_width(count)) + 1) / 2;
  // Following the permutation until it lands in range again permutes that range.
  uint64_t index = position % samples;
  do {
    index = permute(index, half_bits, epoch);
  } while (index >= count);
  return static_cast<int64_t>(index);
}

}  // namespace shardwright
