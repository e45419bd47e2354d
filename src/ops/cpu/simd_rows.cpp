#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/cpu/simd.h"

// clang-format off
#define HWY_TARGET_INCLUDE "ops/cpu/simd_rows.cpp"
#include <hwy/foreach_target.h>
#include "ops/cpu/lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace shardwright::simd::HWY_NAMESPACE {
namespace {

struct Standardizer {
  float mean = 0;
  float inverse_deviation = 0;

  HWY_INLINE Vector operator()(Vector input) const {
    return (input - splat(mean)) * splat(inverse_deviation);
  }
};

HWY_INLINE Standardizer measure(const float* input, int64_t width, NormForm form) {
  Vector sum = splat(0);
  if (form.centred) for_each_vector(width, [&](auto at) HWY_ATTR { sum += at.load(input); });
  const float mean = total(sum) / width;
  Vector squares = splat(0);
  for_each_vector(width, [&](auto at) HWY_ATTR {
    const Vector centred = at.load(input, mean) - splat(mean);
    squares = hn::MulAdd(centred, centred, squares);
  });
  return {mean, 1 / std::sqrt(total(squares) / width + form.epsilon)};
}

void normalize(const float* input, const float* scale, float* output, int64_t width,
               NormForm form) {
  const Standardizer standardize = measure(input, width, form);
  for_each_vector(width, [&](auto at) HWY_ATTR {
    at.store(output, standardize(at.load(input)) * at.load(scale));
  });
}

void normalize_backward(const float* gradient, const float* input, const float* scale,
                        float* input_gradient, float* scale_gradient, int64_t width,
                        NormForm form) {
  const Standardizer standardize = measure(input, width, form);
  Vector sum = splat(0);
  Vector along = splat(0);
  for_each_vector(width, [&](auto at) HWY_ATTR {
    const Vector scaled = at.load(gradient) * at.load(scale);
    sum += scaled;
    along = hn::MulAdd(scaled, standardize(at.load(input)), along);
  });
  const Vector mean = splat(form.centred ? total(sum) / width : 0);
  const Vector mean_along = splat(total(along) / width);
  for_each_vector(width, [&](auto at) HWY_ATTR {
    const Vector upstream = at.load(gradient);
    const Vector standard = standardize(at.load(input));
    const Vector projected = upstream * at.load(scale) - mean - standard * mean_along;
    at.store(input_gradient, projected * splat(standardize.inverse_deviation));
    at.store(scale_gradient, hn::MulAdd(upstream, standard, at.load(scale_gradient)));
  });
}

HWY_INLINE Vector sigmoid(Vector input) {
  return splat(1) / (splat(1) + hn::Exp(Tag(), hn::Min(hn::Neg(input), splat(60))));
}

void swiglu(const float* input, float* output, int64_t width) {
  for_each_vector(width, [&](auto at) HWY_ATTR {
    const Vector gate = at.load(input);
    at.store(output, gate * sigmoid(gate) * at.load(input + width));
  });
}

void swiglu_backward(const float* gradient, const float* input, float* input_gradient,
                     int64_t width) {
  for_each_vector(width, [&](auto at) HWY_ATTR {
    const Vector gate = at.load(input);
    const Vector open = sigmoid(gate);
    const Vector passed = at.load(gradient) * open;
    at.store(input_gradient,
             passed * at.load(input + width) * hn::MulAdd(gate, splat(1) - open, splat(1)));
    at.store(input_gradient + width, passed * gate);
  });
}

void add(const float* terms, float* sums, int64_t width) {
  for_each_vector(width, [&](auto at) HWY_ATTR { at.store(sums, at.load(sums) + at.load(terms)); });
}

// The tanh form of GELU is x * sigmoid(x * (kLinear + kCubic * x^2)).
constexpr float kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr float kCubic = 0.044715F * kLinear;

HWY_INLINE Vector gelu_gate(Vector x) {
  return sigmoid(x * hn::MulAdd(x * x, splat(kCubic), splat(kLinear)));
}

void gelu(const float* input, float* output, int64_t width) {
  for_each_vector(width, [&](auto at) HWY_ATTR {
    at.store(output, at.load(input) * gelu_gate(at.load(input)));
  });
}

void gelu_backward(const float* gradient, const float* input, float* input_gradient,
                   int64_t width) {
  for_each_vector(width, [&](auto at) HWY_ATTR {
    const Vector x = at.load(input);
    const Vector open = gelu_gate(x);
    const Vector slope = x * hn::MulAdd(x * x, splat(3 * kCubic), splat(kLinear));
    at.store(input_gradient,
             at.load(gradient) * open * hn::MulAdd(slope, splat(1) - open, splat(1)));
  });
}

void rotate(float* row, int64_t heads, const float* cosines, const float* sines, int64_t half) {
  for (float* head = row; head < row + heads * 2 * half; head += 2 * half) {
    for_each_vector(half, [&](auto at) HWY_ATTR {
      const Vector first = at.load(head);
      const Vector second = at.load(head + half);
      at.store(head, hn::NegMulAdd(second, at.load(sines), first * at.load(cosines)));
      at.store(head + half, hn::MulAdd(first, at.load(sines), second * at.load(cosines)));
    });
  }
}

// Single precision loses small terms in a long sum, so add runs of this length in double.
constexpr int64_t kRun = 1024;

void exponentiate(float* row, int64_t width, float* maximum, float* sum) {
  Vector largest = splat(-INFINITY);
  for_each_vector(width,
                  [&](auto at) HWY_ATTR { largest = hn::Max(largest, at.load(row, -INFINITY)); });
  largest = hn::MaxOfLanes(Tag(), largest);
  double whole_sum = 0;
  for (int64_t start = 0; start < width; start += kRun) {
    Vector terms = splat(0);
    for_each_vector(std::min(kRun, width - start), [&](auto at) HWY_ATTR {
      const Vector term = exp_or_zero(at.load(row + start, -INFINITY) - largest);
      at.store(row + start, term);
      terms += term;
    });
    whole_sum += total(terms);
  }
  *maximum = hn::GetLane(largest);
  *sum = static_cast<float>(whole_sum);
}

double sum_of_squares(const float* values, int64_t count) {
  double sum = 0;
  for (int64_t start = 0; start < count; start += kRun) {
    Vector squares = splat(0);
    for_each_vector(std::min(kRun, count - start), [&](auto at) HWY_ATTR {
      squares += at.load(values + start) * at.load(values + start);
    });
    sum += total(squares);
  }
  return sum;
}

void adamw(float* values, float* first, float* second, const float* gradient, int64_t count,
           float gradient_scale, AdamFactors step) {
  for_each_vector(count, [=](auto at) HWY_ATTR {
    const Vector slope = at.load(gradient) * splat(gradient_scale);
    const Vector mean = hn::MulAdd(at.load(first), splat(step.beta1), slope * splat(step.rest1));
    const Vector square =
        hn::MulAdd(at.load(second), splat(step.beta2), slope * slope * splat(step.rest2));
    const Vector spread =
        hn::MulAdd(hn::Sqrt(square), splat(step.second_scale), splat(step.epsilon));
    at.store(first, mean);
    at.store(second, square);
    at.store(values, hn::NegMulAdd(splat(step.rate), mean / spread,
                                   at.load(values) * splat(step.weight_scale)));
  });
}

}  // namespace
}  // namespace shardwright::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardwright::simd {

HWY_EXPORT(normalize);
void normalize(const float* input, const float* scale, float* output, int64_t width,
               NormForm form) {
  HWY_DYNAMIC_DISPATCH(normalize)(input, scale, output, width, form);
}

HWY_EXPORT(normalize_backward);
void normalize_backward(const float* gradient, const float* input, const float* scale,
                        float* input_gradient, float* scale_gradient, int64_t width,
                        NormForm form) {
  HWY_DYNAMIC_DISPATCH(normalize_backward)(gradient, input, scale, input_gradient, scale_gradient,
                                           width, form);
}

HWY_EXPORT(swiglu);
void swiglu(const float* input, float* output, int64_t width) {
  HWY_DYNAMIC_DISPATCH(swiglu)(input, output, width);
}

HWY_EXPORT(swiglu_backward);
void swiglu_backward(const float* gradient, const float* input, float* input_gradient,
                     int64_t width) {
  HWY_DYNAMIC_DISPATCH(swiglu_backward)(gradient, input, input_gradient, width);
}

HWY_EXPORT(gelu);
void gelu(const float* input, float* output, int64_t width) {
  HWY_DYNAMIC_DISPATCH(gelu)(input, output, width);
}

HWY_EXPORT(gelu_backward);
void gelu_backward(const float* gradient, const float* input, float* input_gradient,
                   int64_t width) {
  HWY_DYNAMIC_DISPATCH(gelu_backward)(gradient, input, input_gradient, width);
}

HWY_EXPORT(add);
void add(const float* terms, float* sums, int64_t width) {
  HWY_DYNAMIC_DISPATCH(add)(terms, sums, width);
}

HWY_EXPORT(rotate);
void rotate(float* row, int64_t heads, const float* cosines, const float* sines, int64_t half) {
  HWY_DYNAMIC_DISPATCH(rotate)(row, heads, cosines, sines, half);
}

HWY_EXPORT(exponentiate);
void exponentiate(float* row, int64_t width, float* maximum, float* sum) {
  HWY_DYNAMIC_DISPATCH(exponentiate)(row, width, maximum, sum);
}

HWY_EXPORT(sum_of_squares);
double sum_of_squares(const float* values, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(sum_of_squares)(values, count);
}

HWY_EXPORT(adamw);
void adamw(float* values, float* first, float* second, const float* gradient, int64_t count,
           float gradient_scale, const AdamFactors& step) {
  HWY_DYNAMIC_DISPATCH(adamw)(values, first, second, gradient, count, gradient_scale, step);
}

}  // namespace shardwright::simd
#endif
