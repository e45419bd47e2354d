// The rounding of ops/fp8.h, fused. FP8 instructions read both factors along the depth, so one that
// is stored the other way is transposed as it is rounded. NVRTC compiles these on first use.

#include "ops/cuda/fp8_arguments.h"
#include "ops/fp8_scale.h"

namespace shardwright::cuda {

#ifdef __CUDACC__
__device__ unsigned short to_e4m3_pair(float low, float high) {
  unsigned short bits;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(bits) : "f"(high), "f"(low));
  return bits;
}
#endif

// Eight bf16 numbers, which move in one load.
struct alignas(16) Eight {
  unsigned pairs[4];

  __device__ unsigned bits(int index) const {
    return index % 2 == 0 ? pairs[index / 2] << 16 : pairs[index / 2] & 0xFFFF0000U;
  }
  __device__ float operator[](int index) const { return __uint_as_float(bits(index)); }
  // As integers, magnitudes keep their order, and a NaN is above them all.
  __device__ unsigned larger_magnitude(int index, unsigned other) const {
    const unsigned magnitude = bits(index) & 0x7FFFFFFFU;
    return magnitude > other ? magnitude : other;
  }
};

// E4M3 numbers, which move in one store.
template <int kCount>
struct alignas(kCount) Rounded {
  unsigned short pairs[kCount / 2];
};

__device__ float scale_for(unsigned largest) {
  const int exponent =
      static_cast<int>((largest + kCarryAbove448) >> kFractionBits) - kExponentOf448;
  const bool is_finite = largest >> kFractionBits != kInfiniteExponent;
  const int held = !is_finite ? kInfiniteExponent : exponent < 1 ? 1 : exponent;
  return __uint_as_float(held << kFractionBits);
}

// The grid is [rows]. `values` is [rows, columns]. The second reading finds the row in the cache.
extern "C" __global__ void __launch_bounds__(kRoundingThreads, 4) round_rows(RoundingArguments in) {
  __shared__ unsigned largest;
  if (threadIdx.x == 0) largest = 0;
  __syncthreads();
  const int count = in.columns / 8;
  const long first = static_cast<long>(blockIdx.x) * count;
  const Eight* row = static_cast<const Eight*>(in.input) + first;
  unsigned mine = 0;
  for (int index = threadIdx.x; index < count; index += kRoundingThreads) {
    const Eight eight = row[index];
#pragma unroll
    for (int place = 0; place < 8; ++place) mine = eight.larger_magnitude(place, mine);
  }
  atomicMax(&largest, mine);
  __syncthreads();

  const float scale = scale_for(largest);
  const float inverse = 1 / scale;
  if (threadIdx.x == 0) in.scales[blockIdx.x] = scale;
  for (int index = threadIdx.x; index < count; index += kRoundingThreads) {
    const Eight eight = row[index];
    Rounded<8> rounded;
#pragma unroll
    for (int pair = 0; pair < 4; ++pair)
      rounded.pairs[pair] = to_e4m3_pair(eight[2 * pair] * inverse, eight[2 * pair + 1] * inverse);
    static_cast<Rounded<8>*>(in.values)[first + index] = rounded;
  }
}

// A thread's 16 rows by 8 columns of its block's tile, with zeros beyond the matrix. It is
// transposed in registers: a warp reads runs of 128 bytes, and writes runs of 64.
struct Patch {
  static constexpr int kAcross = kRoundingTileColumns / 8;
  static_assert(kRoundingThreads / kAcross * kFp8Multiple == kRoundingTileRows);

  int first_row = blockIdx.y * kRoundingTileRows + threadIdx.x / kAcross * kFp8Multiple;
  int first_column = blockIdx.x * kRoundingTileColumns + threadIdx.x % kAcross * 8;
  Eight rows[kFp8Multiple] = {};

  __device__ explicit Patch(const RoundingArguments& in) {
#pragma unroll
    for (int row = 0; row < kFp8Multiple; ++row) {
      if (first_row + row >= in.rows || first_column >= in.columns) continue;
      const long element = static_cast<long>(first_row + row) * in.columns + first_column;
      rows[row] = static_cast<const Eight*>(in.input)[element / 8];
    }
  }
};

// The grid is [tiles across, tiles down]. It raises `largest`, which starts as zeros.
extern "C" __global__ void __launch_bounds__(kRoundingThreads, 4)
    measure_columns(RoundingArguments in) {
  __shared__ unsigned largest[kRoundingTileColumns];
  if (threadIdx.x < kRoundingTileColumns) largest[threadIdx.x] = 0;
  __syncthreads();
  const Patch patch(in);
#pragma unroll
  for (int place = 0; place < 8; ++place) {
    unsigned mine = 0;
#pragma unroll
    for (const Eight& row : patch.rows) mine = row.larger_magnitude(place, mine);
    atomicMax(&largest[patch.first_column % kRoundingTileColumns + place], mine);
  }
  __syncthreads();
  const int column = blockIdx.x * kRoundingTileColumns + threadIdx.x;
  if (threadIdx.x < kRoundingTileColumns && column < in.columns)
    atomicMax(&in.largest[column], largest[threadIdx.x]);
}

// The same grid. `values` is [columns, rows], and its rows are padded with zeros to the multiple.
extern "C" __global__ void __launch_bounds__(kRoundingThreads, 4)
    round_columns(RoundingArguments in) {
  const Patch patch(in);
  if (patch.first_row >= in.rows || patch.first_column >= in.columns) return;
  const long patches_down = (in.rows + kFp8Multiple - 1) / kFp8Multiple;
  auto* out = static_cast<Rounded<kFp8Multiple>*>(in.values) + patch.first_row / kFp8Multiple;
#pragma unroll
  for (int place = 0; place < 8; ++place) {
    const int column = patch.first_column + place;
    const float scale = scale_for(in.largest[column]);
    const float inverse = 1 / scale;
    if (patch.first_row == 0) in.scales[column] = scale;
    Rounded<kFp8Multiple> rounded;
#pragma unroll
    for (int pair = 0; pair < kFp8Multiple / 2; ++pair) {
      rounded.pairs[pair] = to_e4m3_pair(patch.rows[2 * pair][place] * inverse,
                                         patch.rows[2 * pair + 1][place] * inverse);
    }
    out[column * patches_down] = rounded;
  }
}

}  // namespace shardwright::cuda
