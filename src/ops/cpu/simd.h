#pragma once

#include <cstdint>

#include "ops/kernel_types.h"

/// Single-threaded Highway loops over raw memory. Each runs the best form for this processor.
namespace shardwright::simd {

void normalize(const float* input, const float* scale, float* output, int64_t width, NormForm form);
/// Overwrites `input_gradient`, and adds to `scale_gradient`.
void normalize_backward(const float* gradient, const float* input, const float* scale,
                        float* input_gradient, float* scale_gradient, int64_t width, NormForm form);

/// `input` holds `width` gates and then `width` values.
void swiglu(const float* input, float* output, int64_t width);
void swiglu_backward(const float* gradient, const float* input, float* input_gradient,
                     int64_t width);
void gelu(const float* input, float* output, int64_t width);
void gelu_backward(const float* gradient, const float* input, float* input_gradient, int64_t width);

void rotate(float* row, int64_t heads, const float* cosines, const float* sines, int64_t half);
void exponentiate(float* row, int64_t width, float* maximum, float* sum);

double sum_of_squares(const float* values, int64_t count);
void adamw(float* values, float* first, float* second, const float* gradient, int64_t count,
           float gradient_scale, const AdamStep& step);

/// A head's channels for each token of a document, inside a wider matrix.
struct HeadRows {
  float* data = nullptr;
  int64_t stride = 0;

  float* operator[](int64_t token) const { return data + token * stride; }
};

/// One query head's attention over one document.
struct HeadAttention {
  int64_t tokens = 0;
  int64_t size = 0;
  float scale = 1;
  int64_t window = 0;
  HeadRows queries;
  HeadRows keys;
  HeadRows values;
  HeadRows output;
  float* log_sum_exp = nullptr;
};

struct HeadGradients {
  HeadRows output;
  HeadRows queries;  ///< Overwritten, as are the next two.
  HeadRows keys;
  HeadRows values;
};

void attend(const HeadAttention& head);
void attend_backward(const HeadAttention& head, const HeadGradients& gradients);

}  // namespace shardwright::simd
