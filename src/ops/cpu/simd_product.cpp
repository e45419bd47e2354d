#include <algorithm>

#include "ops/cpu/simd.h"

// clang-format off
#define HWY_TARGET_INCLUDE "ops/cpu/simd_product.cpp"
#include <hwy/foreach_target.h>
#include <hwy/cache_control.h>
#include "ops/cpu/lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace shardwright::simd::HWY_NAMESPACE {
namespace {

constexpr int kTileRows = kLeftPanelWidth;

int64_t right_panel_width() { return kTileColumns; }

// Reads the source in the order in which it lies in memory.
template <int kWidth>
void pack(Elements source, int64_t rows, int64_t depth, float* HWY_RESTRICT panels) {
  const int64_t whole = rows / kWidth * kWidth;
  if (source.row_step == 1) {
    for (int64_t step = 0; step < depth; ++step) {
      for (int64_t first = 0; first < whole; first += kWidth) {
        hwy::Prefetch(&source.at(first, std::min(step + 4, depth - 1)));
        hwy::CopyBytes<kWidth * sizeof(float)>(&source.at(first, step),
                                               panels + first * depth + step * kWidth);
      }
    }
  } else {
    for (int64_t row = 0; row < whole; row += 2) {
      float* pair = panels + row / kWidth * kWidth * depth + row % kWidth;
#pragma GCC unroll 4
      for (int64_t step = 0; step < depth; ++step) {
        pair[step * kWidth] = source.at(row, step);
        pair[step * kWidth + 1] = source.at(row + 1, step);
      }
    }
  }
  for (int64_t index = 0; whole < rows && index < depth * kWidth; ++index) {
    const int64_t row = whole + index % kWidth;
    panels[whole * depth + index] = row < rows ? source.at(row, index / kWidth) : 0;
  }
}

void pack_panels(Elements source, int64_t rows, int64_t depth, int64_t width, float* panels) {
  (width == kTileRows ? pack<kTileRows> : pack<kTileColumns>)(source, rows, depth, panels);
}

HWY_NOINLINE void whole_tile(Rows out, Result result, const float* left, const float* right,
                             int64_t depth) {
  for (int row = 0; row < kTileRows; ++row) hwy::Prefetch(out[row] + kTileColumns - 1);
  multiply_tile<kTileRows>(out, result, {left, 1, kTileRows},
                           {const_cast<float*>(right), kTileColumns}, depth);
}

void edge_tile(Rows out, Result result, const float* left, const float* right, int64_t rows,
               int64_t columns, int64_t depth) {
  float storage[kTileRows * kTileColumns];
  const Rows tile{storage, kTileColumns};
  whole_tile(tile, Result::overwrite, left, right, depth);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      out[row][column] = tile[row][column] + (result == Result::accumulate ? out[row][column] : 0);
    }
  }
}

void multiply_panels(Rows out, Result result, const float* left, const float* right, int64_t rows,
                     int64_t columns, int64_t depth) {
  for (int64_t row = 0; row < rows; row += kTileRows) {
    for (int64_t column = 0; column < columns; column += kTileColumns) {
      const Rows corner{out[row] + column, out.stride};
      const int64_t height = std::min<int64_t>(kTileRows, rows - row);
      const int64_t width = std::min(kTileColumns, columns - column);
      if (height == kTileRows && width == kTileColumns) {
        whole_tile(corner, result, left + row * depth, right + column * depth, depth);
      } else {
        edge_tile(corner, result, left + row * depth, right + column * depth, height, width, depth);
      }
    }
  }
}

}  // namespace
}  // namespace shardwright::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardwright::simd {

HWY_EXPORT(right_panel_width);
int64_t right_panel_width() { return HWY_DYNAMIC_DISPATCH(right_panel_width)(); }

HWY_EXPORT(pack_panels);
void pack_panels(Elements source, int64_t rows, int64_t depth, int64_t width, float* panels) {
  HWY_DYNAMIC_DISPATCH(pack_panels)(source, rows, depth, width, panels);
}

HWY_EXPORT(multiply_panels);
void multiply_panels(Rows out, Result result, const float* left, const float* right, int64_t rows,
                     int64_t columns, int64_t depth) {
  HWY_DYNAMIC_DISPATCH(multiply_panels)(out, result, left, right, rows, columns, depth);
}

}  // namespace shardwright::simd
#endif
