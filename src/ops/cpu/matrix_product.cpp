#include "ops/cpu/matrix_product.h"

#include "ops/cpu/simd.h"
#include "ops/cpu/tasks.h"

namespace shardwright {
namespace {

using at::Tensor;

// A block of the right factor stays in the second-level cache while panels of the left pass it.
constexpr int64_t kBlock = 192;
constexpr int64_t kBlockDepth = 256;
// The most of a factor that is packed at once, which bounds the extra memory to 25 MB.
constexpr int64_t kSlab = 16 * kBlock;
constexpr int64_t kSlabDepth = 4 * kBlockDepth;

int64_t length_of_block(int64_t index, int64_t length, int64_t total) {
  return std::min(length, total - index * length);
}

// A [rows, depth] slab of a factor, cut into blocks that are each stored as panels.
class Packed {
 public:
  Packed(const Tensor& slab, int64_t panel_width)
      : row_blocks(divide_up(slab.size(0), kBlock)),
        depth_blocks(divide_up(slab.size(1), kBlockDepth)),
        storage_(slab.new_empty({row_blocks, depth_blocks, kBlock * kBlockDepth})) {
    const simd::Elements source{slab.data_ptr<float>(), slab.stride(0), slab.stride(1)};
    for_each_task(row_blocks * depth_blocks, [&](int64_t task) {
      const int64_t row = task / depth_blocks;
      const int64_t depth = task % depth_blocks;
      simd::pack_panels(
          {&source.at(row * kBlock, depth * kBlockDepth), source.row_step, source.depth_step},
          length_of_block(row, kBlock, slab.size(0)),
          length_of_block(depth, kBlockDepth, slab.size(1)), panel_width, block(row, depth));
    });
  }

  float* block(int64_t row, int64_t depth) const {
    return storage_.data_ptr<float>() + (row * depth_blocks + depth) * kBlock * kBlockDepth;
  }

  const int64_t row_blocks;
  const int64_t depth_blocks;

 private:
  Tensor storage_;
};

void multiply_slabs(const Tensor& out, Result result, const Packed& left, const Packed& right,
                    int64_t depth) {
  for_each_task(left.row_blocks * right.row_blocks, [&](int64_t task) {
    const int64_t row = task / right.row_blocks;
    const int64_t column = task % right.row_blocks;
    float* corner = out.data_ptr<float>() + (row * out.stride(0) + column) * kBlock;
    for (int64_t step = 0; step < left.depth_blocks; ++step) {
      simd::multiply_panels(
          {corner, out.stride(0)}, step == 0 ? result : Result::accumulate, left.block(row, step),
          right.block(column, step), length_of_block(row, kBlock, out.size(0)),
          length_of_block(column, kBlock, out.size(1)), length_of_block(step, kBlockDepth, depth));
    }
  });
}

}  // namespace

void multiply_in_tiles(const Tensor& out, Result result, const Tensor& left, const Tensor& right) {
  TORCH_CHECK(out.is_contiguous() && left.size(1) > 0 && left.size(1) == right.size(0));
  for (int64_t depth = 0; depth < left.size(1); depth += kSlabDepth) {
    const auto slab = [&](const Tensor& factor, int64_t first) {
      return factor.slice(0, first, first + kSlab).slice(1, depth, depth + kSlabDepth);
    };
    for (int64_t row = 0; row < out.size(0); row += kSlab) {
      const Packed rows(slab(left, row), simd::kLeftPanelWidth);
      for (int64_t column = 0; column < out.size(1); column += kSlab) {
        const Packed columns(slab(right.t(), column), simd::right_panel_width());
        multiply_slabs(out.slice(0, row, row + kSlab).slice(1, column, column + kSlab),
                       depth == 0 ? result : Result::accumulate, rows, columns,
                       std::min(kSlabDepth, left.size(1) - depth));
      }
    }
  }
}

bool own_product_is_faster() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx2");
#else
  return false;
#endif
}

}  // namespace shardwright
