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

void add(const float* terms, float* sums, int64_t width);
void rotate(float* row, int64_t heads, const float* cosines, const float* sines, int64_t half);
void exponentiate(float* row, int64_t width, float* maximum, float* sum);

double sum_of_squares(const float* values, int64_t count);
void adamw(float* values, float* first, float* second, const float* gradient, int64_t count,
           float gradient_scale, const AdamFactors& step);

/// Contiguous rows, which may lie inside a wider matrix.
struct Rows {
  float* data = nullptr;
  int64_t stride = 0;

  float* operator[](int64_t row) const { return data + row * stride; }
};

/// A factor of a matrix product, read one element at a time, and so transposed for free.
struct Elements {
  const float* data;
  int64_t row_step;
  int64_t depth_step;

  const float& at(int64_t row, int64_t depth) const {
    return data[row * row_step + depth * depth_step];
  }
};

/// A product reads its factors from panels: strips as wide as a tile, stored depth by depth.
constexpr int64_t kLeftPanelWidth = 6;
int64_t right_panel_width();

/// Writes `rows` rows of `source` as panels of `width`, and pads the last with zeros.
void pack_panels(Elements source, int64_t rows, int64_t depth, int64_t width, float* panels);
void multiply_panels(Rows out, Result result, const float* left, const float* right, int64_t rows,
                     int64_t columns, int64_t depth);

/// One query head's attention over one document.
struct HeadAttention {
  int64_t tokens = 0;
  int64_t size = 0;
  float scale = 1;
  int64_t window = 0;
  Rows queries;
  Rows keys;
  Rows values;
  Rows output;
  float* log_sum_exp = nullptr;
};

struct HeadGradients {
  Rows output;
  Rows queries;  ///< Overwritten, as are the next two.
  Rows keys;
  Rows values;
};

void attend(const HeadAttention& head);
void attend_backward(const HeadAttention& head, const HeadGradients& gradients);

}  // namespace shardwright::simd
