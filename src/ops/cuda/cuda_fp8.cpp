#include "ops/cuda/cuda_fp8.h"

#include <ATen/ops/_scaled_mm.h>
#include <ATen/ops/constant_pad_nd.h>

#include "fp8_source.h"
#include "ops/cuda/fp8_arguments.h"
#include "ops/fp8_products.h"

namespace shardwright {
namespace cuda {
namespace {

using at::Tensor;

int64_t fp8_extent(int64_t size) { return divide_up(size, kFp8Multiple) * kFp8Multiple; }

bool suits_wide_loads(const Tensor& matrix) {
  return matrix.is_contiguous() && matrix.size(1) % kFp8Multiple == 0 &&
         reinterpret_cast<uintptr_t>(matrix.const_data_ptr()) % 16 == 0;
}

// Copies only if it must, which the widths of real models spare it.
Tensor with_padded_rows(const Tensor& matrix) {
  if (suits_wide_loads(matrix)) return matrix;
  return at::constant_pad_nd(matrix, {0, fp8_extent(matrix.size(1)) - matrix.size(1)}).contiguous();
}

class CudaFp8Products : public Fp8Products {
 public:
  explicit CudaFp8Products(bool fused_rounding) : fused_rounding_(fused_rounding) {}

 private:
  void multiply_rounded(const Tensor& out, const Tensor& left, const Tensor& right) const override {
    const int64_t width = out.size(1);
    if (!suits_wide_loads(out)) {
      const Tensor padded = out.new_empty({out.size(0), fp8_extent(width)});
      multiply_rounded(padded, left, with_padded_rows(right));
      out.copy_(padded.slice(1, 0, width));
      return;
    }
    const Fp8Rows rows = rounded(left);
    const Fp8Rows columns = rounded(right.t());
    Tensor sums = out;
    // Fast accumulation keeps fewer bits, and a weight's gradient sums thousands of tokens.
    at::_scaled_mm_out(sums, rows.values, columns.values.t(), rows.scales,
                       columns.scales.view({1, width}), /*bias=*/{}, /*scale_result=*/{},
                       at::kBFloat16, /*use_fast_accum=*/false);
  }

  Fp8Rows rounded(const Tensor& rows) const {
    return fused_rounding_ ? round_fused(launch_on_gpu, rows)
                           : round_to_fp8(with_padded_rows(rows));
  }

  bool fused_rounding_;
};

}  // namespace

Fp8Rows round_fused(const Launcher& launch, const Tensor& rows) {
  TORCH_CHECK(rows.scalar_type() == at::kBFloat16, "FP8 products take bf16 factors");
  const bool transposed = rows.stride(1) != 1;
  const Tensor stored = with_padded_rows(transposed ? rows.t() : rows);
  const int64_t count = stored.size(transposed ? 1 : 0);
  const Tensor values = rows.new_empty({count, fp8_extent(rows.size(1))}, at::kFloat8_e4m3fn);
  const Tensor scales = rows.new_empty({count, 1}, at::kFloat);
  RoundingArguments arguments{.rows = static_cast<int>(stored.size(0)),
                              .columns = static_cast<int>(stored.size(1)),
                              .input = stored.const_data_ptr(),
                              .values = values.data_ptr(),
                              .scales = scales.data_ptr<float>()};
  if (!transposed) {
    launch({kFp8Source, "round_rows", {count, 1}, kRoundingThreads, &arguments});
    return {values, scales};
  }
  const Tensor largest = rows.new_zeros({count}, at::kInt);
  arguments.largest = static_cast<unsigned*>(largest.data_ptr());
  const std::array tiles = {divide_up(count, kRoundingTileColumns),
                            divide_up(stored.size(0), kRoundingTileRows)};
  launch({kFp8Source, "measure_columns", tiles, kRoundingThreads, &arguments});
  launch({kFp8Source, "round_columns", tiles, kRoundingThreads, &arguments});
  return {values.slice(0, 0, rows.size(0)), scales.slice(0, 0, rows.size(0))};
}

}  // namespace cuda

std::unique_ptr<Products> make_cuda_fp8_products(bool fused_rounding) {
  return std::make_unique<cuda::CudaFp8Products>(fused_rounding);
}

}  // namespace shardwright
