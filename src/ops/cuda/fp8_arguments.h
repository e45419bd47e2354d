#pragma once

// Each kernel of fp8.cu takes one of these. This also compiles as CUDA.
namespace shardwright::cuda {

/// The FP8 instructions take a depth and a width that are multiples of this.
constexpr int kFp8Multiple = 16;
constexpr int kRoundingThreads = 128;
/// What a block of threads takes of a matrix whose columns are rounded.
constexpr int kRoundingTileRows = 256;
constexpr int kRoundingTileColumns = 64;

struct RoundingArguments {
  int rows;
  int columns;        ///< A multiple of kFp8Multiple.
  const void* input;  ///< bf16, [rows, columns]
  unsigned* largest;  ///< The fp32 bits of each column's largest magnitude.
  void* values;
  float* scales;
};

}  // namespace shardwright::cuda
