// ATen's fused GPU kernels, and ours for serving. What is not overridden here runs in its portable
// form, in the type of its input.

#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/_fused_rms_norm.h>
#include <ATen/ops/_fused_rms_norm_backward.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/native_layer_norm.h>
#include <ATen/ops/native_layer_norm_backward.h>

#include "ops/cuda/cuda_serving.h"
#include "ops/cuda/regular_heads.h"
#include "ops/kernels.h"
#include "ops/upload.h"

namespace shardwright {
namespace {

using at::Tensor;

// Packed documents and their mask, as variable-length flash attention takes them.
struct FlashArguments {
  Tensor bounds;
  int64_t longest = 2;  // At 1, flash attention takes a path meant for decoding.
  std::optional<double> scale;
  std::optional<int64_t> earlier_keys;  // -1 is all of them.
  std::optional<int64_t> later_keys = 0;

  FlashArguments(const AttentionForm& form, at::Device device) : scale(form.scale) {
    std::vector<int32_t> ends = {0};
    for (const Range document : form.documents) {
      ends.push_back(static_cast<int32_t>(document.end));
      longest = std::max(longest, document.size());
    }
    bounds = upload(ends, device);
    earlier_keys = form.window < longest ? form.window - 1 : -1;
  }

  // A window is causal already, by having no later keys.
  bool causal() const { return earlier_keys == -1; }
};

// Flash attention has no fp32 form. fp32 on a GPU is for checking, and takes the portable one.
bool takes_flash(const Tensor& qkv) { return qkv.scalar_type() != at::kFloat; }

class CudaKernels : public Kernels {
 public:
  void multiply(const Tensor& out, Result result, const Tensor& left,
                const Tensor& right) const override {
    if (out.scalar_type() == left.scalar_type()) return Kernels::multiply(out, result, left, right);
    // cuBLAS writes a product of 16-bit factors in fp32. Its adding form is not used, since some
    // versions of ATen refuse an fp32 addend there.
    Tensor sums = result == Result::overwrite ? out : out.new_empty(out.sizes());
    at::mm_out(sums, left, right, out.scalar_type());
    if (result == Result::accumulate) out.add_(sums);
  }

  Tensor normalize(const Tensor& input, const Tensor& scale, NormForm form) const override {
    const int64_t width = input.size(1);
    if (form.centred)
      return std::get<0>(at::native_layer_norm(input, width, scale, {}, form.epsilon));
    return std::get<0>(at::_fused_rms_norm(input, width, scale, form.epsilon));
  }

  // The rows' statistics come from a second forward pass, since no other form keeps them.
  NormGradients normalize_backward(const Tensor& gradient, const Tensor& input, const Tensor& scale,
                                   NormForm form) const override {
    const int64_t width = input.size(1);
    if (input.size(0) == 0) return {input, scale.new_zeros(width)};
    if (form.centred) {
      const auto [output, mean, inverse] =
          at::native_layer_norm(input, width, scale, {}, form.epsilon);
      const auto result = at::native_layer_norm_backward(gradient, input, width, mean, inverse,
                                                         scale, {}, {true, true, false});
      return {std::get<0>(result), std::get<1>(result)};
    }
    const auto [output, inverse] = at::_fused_rms_norm(input, width, scale, form.epsilon);
    const auto result =
        at::_fused_rms_norm_backward(gradient, input, width, inverse, scale, {true, true});
    return {std::get<0>(result), std::get<1>(result)};
  }

  Attended attend(const Tensor& qkv, const AttentionForm& form) const override {
    if (!takes_flash(qkv)) return Kernels::attend(qkv, form);
    const RegularHeads regular(form, qkv.device());
    const FlashArguments flash(form, qkv.device());
    const auto [queries, keys, values] = regular.split(qkv);
    const auto result = at::_flash_attention_forward(
        queries, keys, values, flash.bounds, flash.bounds, flash.longest, flash.longest,
        /*dropout_p=*/0, flash.causal(), /*return_debug_mask=*/false, flash.scale,
        flash.earlier_keys, flash.later_keys);
    return {regular.unpadded(std::get<0>(result)), std::get<1>(result)};
  }

  Tensor attend_backward(const Tensor& gradient, const Tensor& qkv, const Attended& attended,
                         const AttentionForm& form) const override {
    if (!takes_flash(qkv)) return Kernels::attend_backward(gradient, qkv, attended, form);
    const RegularHeads regular(form, qkv.device());
    const FlashArguments flash(form, qkv.device());
    const auto [queries, keys, values] = regular.split(qkv);
    const Tensor dropout_state = qkv.new_empty({2}, at::kUInt64);  // Required, and never read.
    const auto [for_queries, for_keys, for_values] = at::_flash_attention_backward(
        regular.padded(gradient), queries, keys, values, regular.padded(attended.output),
        attended.log_sum_exp, flash.bounds, flash.bounds, flash.longest, flash.longest,
        /*dropout_p=*/0, flash.causal(), dropout_state, dropout_state, flash.scale,
        flash.earlier_keys, flash.later_keys);
    return regular.join({for_queries, for_keys, for_values});
  }

  Tensor project(const Tensor& input, const PackedMatrix& weight) const override {
    return cuda::project(launch_on_gpu, *this, input, weight);
  }

  Tensor attend_paged(const Tensor& qkv, const AttentionForm& form, const Tensor& cache,
                      const PageTables& tables) const override {
    return cuda::attend_paged(launch_on_gpu, qkv, form, cache, tables);
  }

  Tensor sum_of_squares(const Tensor& values) const override {
    return at::linalg_vector_norm(values).to(at::kDouble).square_();
  }

  void adamw(const Tensor& values, const Moments& moments, const Tensor& gradient,
             const Tensor& gradient_scale, const AdamStep& step) const override {
    // The kernel divides by its scale, as it was made for undoing loss scaling.
    at::_fused_adamw_(values, gradient, moments.first, moments.second, {},
                      values.new_full({}, step.number), step.learning_rate, step.beta1, step.beta2,
                      step.weight_decay, step.epsilon,
                      /*amsgrad=*/false, /*maximize=*/false, gradient_scale.reciprocal());
  }
};

}  // namespace

std::unique_ptr<Kernels> make_cuda_kernels() { return std::make_unique<CudaKernels>(); }

}  // namespace shardwright
