#pragma once

#include <ATen/core/Tensor.h>

// Rounding to E4M3: 4 bits of exponent and 3 of fraction, which reach from 2^-9 to 448.
//
// Each row has its own scale, the power of two that puts its largest magnitude in (224, 448]. Such
// a scale moves no bit of a fraction, so a part of a row rounds as the whole row does, except for
// elements 2^14 times smaller than the largest. Rounding a row twice changes nothing.
//
// A row that holds a NaN or an infinity gets an infinite scale, and so comes back as all NaN.
namespace shardwright {

/// Stands for `values * scales`.
struct Fp8Rows {
  at::Tensor values;  ///< E4M3, [rows, width]
  at::Tensor scales;  ///< fp32, [rows, 1]

  /// Exact in bf16 and in fp32.
  at::Tensor restored(at::ScalarType type) const;
};

/// `rows` is bf16 or fp32, and may be a transposed view.
Fp8Rows round_to_fp8(const at::Tensor& rows);

/// The same as a message: uint8, [rows, width + 1]. A row's last byte is its scale's exponent.
at::Tensor pack_fp8(const at::Tensor& rows);
at::Tensor unpack_fp8(const at::Tensor& bytes, at::ScalarType type);

}  // namespace shardwright
