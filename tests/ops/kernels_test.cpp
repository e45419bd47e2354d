// Every tuned kernel against the portable form, on each instruction set that this processor has.
// The portable form is itself compared with transformers in tests/reference.

#include "ops/kernels.h"

#include <ATen/Context.h>
#include <ATen/ops/randn.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include "ops/cpu/matrix_product.h"

namespace shardwright {
namespace {

using at::Tensor;

testing::AssertionResult close(const Tensor& actual, const Tensor& expected) {
  const auto error = actual.sub(expected).norm().item<double>();
  const auto size = expected.norm().item<double>();
  if (actual.sizes() == expected.sizes() && error <= 3e-6 * size)
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << "relative error " << error / size;
}

class TunedKernels : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override {
    hwy::SetSupportedTargetsForTest(GetParam());
    hwy::GetChosenTarget().Update(GetParam());
    at::manual_seed(1);
  }

  static constexpr std::array<int64_t, 4> kWidths = {3, 16, 37, 2051};
  const Kernels& tuned = tuned_cpu_kernels();
  const Kernels& portable = portable_kernels();
};

TEST_P(TunedKernels, MatrixProduct) {
  const auto matrix = [](int64_t rows, int64_t columns, bool transposed) {
    return transposed ? at::randn({columns, rows}).t() : at::randn({rows, columns});
  };
  for (const auto& [rows, columns, depth] : {std::array<int64_t, 3>{1, 1, 1},
                                             {197, 389, 263},
                                             {7, 19, 2101},
                                             {4099, 5, 3},
                                             {5, 4099, 3}}) {
    for (int form = 0; form < 8; ++form) {
      const Result result = (form & 1) != 0 ? Result::accumulate : Result::overwrite;
      const Tensor left = matrix(rows, depth, (form & 2) != 0);
      const Tensor right = matrix(depth, columns, (form & 4) != 0);
      const Tensor actual = at::randn({rows, columns});
      const Tensor expected = actual.clone();
      multiply_in_tiles(actual, result, left, right);
      portable.multiply(expected, result, left, right);
      EXPECT_TRUE(close(actual, expected));
    }
  }
}

TEST_P(TunedKernels, Normalize) {
  for (const int64_t width : kWidths) {
    for (const NormForm form : {NormForm{1e-2F, false}, NormForm{1e-2F, true}}) {
      const Tensor input = at::randn({131, width}).add(0.5);
      const Tensor scale = at::randn({width});
      const Tensor gradient = at::randn(input.sizes());
      EXPECT_TRUE(
          close(tuned.normalize(input, scale, form), portable.normalize(input, scale, form)));
      const auto actual = tuned.normalize_backward(gradient, input, scale, form);
      const auto expected = portable.normalize_backward(gradient, input, scale, form);
      EXPECT_TRUE(close(actual.input, expected.input));
      EXPECT_TRUE(close(actual.scale, expected.scale));
    }
  }
}

TEST_P(TunedKernels, Activations) {
  for (const int64_t width : kWidths) {
    for (const double spread : {1.0, 100.0}) {
      const Tensor input = at::randn({33, 2 * width}).mul(spread);
      const Tensor half = at::randn({33, width});
      const Tensor whole = at::randn(input.sizes());
      EXPECT_TRUE(close(tuned.swiglu(input), portable.swiglu(input)));
      EXPECT_TRUE(close(tuned.swiglu_backward(half, input), portable.swiglu_backward(half, input)));
      EXPECT_TRUE(close(tuned.gelu(input), portable.gelu(input)));
      EXPECT_TRUE(close(tuned.gelu_backward(whole, input), portable.gelu_backward(whole, input)));
    }
  }
}

TEST_P(TunedKernels, Rotate) {
  for (const int64_t half : {3, 32, 41}) {
    const Tensor angles = at::randn({17, half});
    const Tensor actual = at::randn({17, 2 * half * 5});
    const Tensor expected = actual.clone();
    tuned.rotate(actual, 4, angles.cos(), angles.sin());
    portable.rotate(expected, 4, angles.cos(), angles.sin());
    EXPECT_TRUE(close(actual, expected));
  }
}

AttentionForm uneven_attention(int64_t head_size, int64_t window) {
  return {.documents = {{0, 1}, {1, 34}, {34, 333}, {333, 397}},
          .kv_head_of = {0, 0, 0, 1, 1},
          .head_size = head_size,
          .scale = 0.2F,
          .window = window};
}

TEST_P(TunedKernels, Attention) {
  for (const int64_t size : {6, 64, 80}) {
    for (const int64_t window : {2, 40, 150, 100000}) {
      const AttentionForm form = uneven_attention(size, window);
      const Tensor qkv = at::randn({397, 9 * size});
      const Tensor gradient = at::randn({397, 5 * size});
      const auto actual = tuned.attend(qkv, form);
      const auto expected = portable.attend(qkv, form);
      EXPECT_TRUE(close(actual.output, expected.output));
      EXPECT_TRUE(close(actual.log_sum_exp, expected.log_sum_exp));
      EXPECT_TRUE(close(tuned.attend_backward(gradient, qkv, actual, form),
                        portable.attend_backward(gradient, qkv, expected, form)));
    }
  }
}

TEST_P(TunedKernels, ChangingOneDocumentMovesNoOther) {
  const AttentionForm form = uneven_attention(8, 1000);
  for (const Kernels* kernels : {&tuned, &portable}) {
    const Tensor qkv = at::randn({397, 72});
    const Tensor before = kernels->attend(qkv, form).output;
    qkv.slice(0, 1, 34).add_(1);
    const Tensor moved = kernels->attend(qkv, form).output.ne(before).any(1);
    EXPECT_EQ(moved.slice(0, 1, 34).sum().item<int64_t>(), 33);
    EXPECT_EQ(moved.sum().item<int64_t>(), 33);
  }
}

TEST_P(TunedKernels, Exponentiate) {
  for (const int64_t width : kWidths) {
    const Tensor actual = at::randn({9, width}).mul(20).sub(200);
    const Tensor expected = actual.clone();
    const auto totals = tuned.exponentiate(actual);
    const auto expected_totals = portable.exponentiate(expected);
    EXPECT_TRUE(close(actual, expected));
    EXPECT_TRUE(totals.maximum.equal(expected_totals.maximum));
    EXPECT_TRUE(close(totals.sum, expected_totals.sum));
  }
}

TEST_P(TunedKernels, SumOfSquaresAndAdamW) {
  const Tensor gradient = at::randn({101, 1009});
  EXPECT_TRUE(close(tuned.sum_of_squares(gradient), gradient.to(at::kDouble).square().sum()));
  EXPECT_TRUE(close(portable.sum_of_squares(gradient), gradient.to(at::kDouble).square().sum()));

  const AdamStep step{0.9F, 0.95F, 0.3F, 2, 1e-3F, 0.9F, 0.1F, 0.05F};
  const Tensor actual = at::randn({3, 101, 1009}).abs();
  const Tensor expected = actual.clone();
  const Tensor scale = gradient.new_full({}, 0.5);
  tuned.adamw(actual[0], {actual[1], actual[2]}, gradient, scale, step);
  portable.adamw(expected[0], {expected[1], expected[2]}, gradient, scale, step);
  for (int index = 0; index < 3; ++index) EXPECT_TRUE(close(actual[index], expected[index]));
}

INSTANTIATE_TEST_SUITE_P(Highway, TunedKernels,
                         testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& instance) { return hwy::TargetName(instance.param); });

}  // namespace
}  // namespace shardwright
