#pragma once

// A row's scale is worked out on the fp32 bits of its largest magnitude. E4M3's largest number is
// 448, or 1.75 * 2^8. This also compiles as CUDA.
namespace shardwright {

constexpr int kFractionBits = 23;
constexpr int kInfiniteExponent = 255;
constexpr int kExponentOf448 = 8;
/// Adding it raises the exponent of a number whose significand is over 1.75.
constexpr int kCarryAbove448 = (1 << (kFractionBits - 2)) - 1;

}  // namespace shardwright
