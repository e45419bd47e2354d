#include "ops/kernels.h"

namespace shardwright {
namespace {

using at::Tensor;

Tensor wide(const Tensor& tensor) { return tensor.to(at::kFloat); }

class WidenedKernels : public Kernels {
 public:
  explicit WidenedKernels(std::unique_ptr<Kernels> inner) : inner_(std::move(inner)) {}

  void multiply(const Tensor& out, Result result, const Tensor& left,
                const Tensor& right) const override {
    in_place(out,
             [&](const Tensor& sums) { inner_->multiply(sums, result, wide(left), wide(right)); });
  }

  Tensor grouped_product(const Tensor& left, const Tensor& stack,
                         const RowGroups& groups) const override {
    return inner_->grouped_product(wide(left), wide(stack), groups).type_as(left);
  }
  void multiply_within_groups(const Tensor& out, Result result, const Tensor& left,
                              const Tensor& right, const RowGroups& groups) const override {
    inner_->multiply_within_groups(out, result, wide(left), wide(right), groups);
  }

  Tensor normalize(const Tensor& input, const Tensor& scale, NormForm form) const override {
    return inner_->normalize(wide(input), wide(scale), form).type_as(input);
  }
  NormGradients normalize_backward(const Tensor& gradient, const Tensor& input, const Tensor& scale,
                                   NormForm form) const override {
    const auto result = inner_->normalize_backward(wide(gradient), wide(input), wide(scale), form);
    return {result.input.type_as(input), result.scale};
  }

  Tensor swiglu(const Tensor& input) const override {
    return inner_->swiglu(wide(input)).type_as(input);
  }
  Tensor swiglu_backward(const Tensor& gradient, const Tensor& input) const override {
    return inner_->swiglu_backward(wide(gradient), wide(input)).type_as(input);
  }
  Tensor gelu(const Tensor& input) const override {
    return inner_->gelu(wide(input)).type_as(input);
  }
  Tensor gelu_backward(const Tensor& gradient, const Tensor& input) const override {
    return inner_->gelu_backward(wide(gradient), wide(input)).type_as(input);
  }

  void rotate(const Tensor& rows, int64_t heads, const Tensor& cosines,
              const Tensor& sines) const override {
    in_place(rows, [&](const Tensor& copy) { inner_->rotate(copy, heads, cosines, sines); });
  }

  Attended attend(const Tensor& qkv, const AttentionForm& form) const override {
    const Attended attended = inner_->attend(wide(qkv), form);
    return {attended.output.type_as(qkv), attended.log_sum_exp};
  }
  Tensor attend_backward(const Tensor& gradient, const Tensor& qkv, const Attended& attended,
                         const AttentionForm& form) const override {
    const Attended kept{wide(attended.output), attended.log_sum_exp};
    return inner_->attend_backward(wide(gradient), wide(qkv), kept, form).type_as(qkv);
  }

  Tensor sum_rows(const Tensor& rows, const Tensor& places) const override {
    return inner_->sum_rows(wide(rows), places).type_as(rows);
  }

  // These three only ever see fp32.
  RowTotals exponentiate(const Tensor& logits) const override {
    return inner_->exponentiate(logits);
  }
  Tensor sum_of_squares(const Tensor& values) const override {
    return inner_->sum_of_squares(values);
  }
  void adamw(const Tensor& values, const Moments& moments, const Tensor& gradient,
             const Tensor& gradient_scale, const AdamStep& step) const override {
    inner_->adamw(values, moments, gradient, gradient_scale, step);
  }

 private:
  template <typename Change>
  static void in_place(const Tensor& tensor, Change change) {
    const Tensor widened = wide(tensor);
    change(widened);
    if (!widened.is_same(tensor)) tensor.copy_(widened);
  }

  std::unique_ptr<Kernels> inner_;
};

}  // namespace

std::unique_ptr<Kernels> widen(std::unique_ptr<Kernels> kernels) {
  return std::make_unique<WidenedKernels>(std::move(kernels));
}

}  // namespace shardwright
