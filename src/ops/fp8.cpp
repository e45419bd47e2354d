#include "ops/fp8.h"

#include "ops/fp8_scale.h"

namespace shardwright {
namespace {

using at::Tensor;

// Biased as in fp32. The least is 1, so that a row of zeros has a scale to be divided by.
Tensor scale_exponents(const Tensor& rows) {
  const Tensor largest = rows.abs().amax(1, /*keepdim=*/true).to(at::kFloat);
  return largest.view(at::kInt)
      .add(kCarryAbove448)
      .bitwise_right_shift_(kFractionBits)
      .sub_(kExponentOf448)
      .clamp_min_(1)
      .where(largest.isfinite(), kInfiniteExponent);
}

Tensor powers_of_two(const Tensor& exponents) {
  return exponents.to(at::kInt).bitwise_left_shift(kFractionBits).view(at::kFloat);
}

}  // namespace

Tensor Fp8Rows::restored(at::ScalarType type) const {
  return values.to(type).mul_(scales.to(type));
}

Fp8Rows round_to_fp8(const Tensor& rows) {
  const Tensor scales = powers_of_two(scale_exponents(rows));
  return {rows.div(scales.type_as(rows)).to(at::kFloat8_e4m3fn), scales};
}

Tensor pack_fp8(const Tensor& rows) {
  const int64_t width = rows.size(1);
  const auto [values, scales] = round_to_fp8(rows);
  Tensor bytes = rows.new_empty({rows.size(0), width + 1}, at::kByte);
  bytes.slice(1, 0, width).copy_(values.view(at::kByte));
  bytes.slice(1, width).copy_(scales.view(at::kInt).bitwise_right_shift(kFractionBits));
  return bytes;
}

Tensor unpack_fp8(const Tensor& bytes, at::ScalarType type) {
  const int64_t width = bytes.size(1) - 1;
  const Fp8Rows rows{bytes.slice(1, 0, width).view(at::kFloat8_e4m3fn),
                     powers_of_two(bytes.slice(1, width))};
  return rows.restored(type);
}

}  // namespace shardwright
