// Every form of FP8's rounding and products, against a search in a table of E4M3's numbers.

#include "ops/fp8.h"

#include <ATen/Context.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/tensor.h>
#include <gtest/gtest.h>

#include "ops/cuda/cuda_fp8.h"
#include "ops/fp8_products.h"
#include "ops/gpu_on_threads.h"

namespace shardwright {
namespace {

using at::Tensor;

// Those from 0 up, in the order of their codes. Code 127 is NaN.
std::vector<double> e4m3_numbers() {
  std::vector<double> numbers(127);
  for (int code = 0; code < 127; ++code) {
    numbers[code] = code < 8 ? std::ldexp(code, -9) : std::ldexp(8 + code % 8, code / 8 - 10);
  }
  return numbers;
}

double nearest_e4m3(double value) {
  static const std::vector<double> numbers = e4m3_numbers();
  const double size = std::abs(value);
  const auto above = std::lower_bound(numbers.begin() + 1, numbers.end(), size);
  const double middle = (above[-1] + above[0]) / 2;
  const bool up = size == middle ? (above - numbers.begin()) % 2 == 0 : size > middle;
  return std::copysign(up ? above[0] : above[-1], value);
}

Tensor rounded_by_table(const Tensor& rows) {
  Tensor result = rows.to(at::kDouble).contiguous();
  for (const Tensor& row : result.unbind()) {
    const auto largest = row.abs().max().item<double>();
    double scale = 1;
    while (largest / scale > 448) scale *= 2;
    while (largest > 0 && largest / scale <= 224) scale /= 2;
    for (double& value : std::span(row.data_ptr<double>(), row.numel()))
      value = nearest_e4m3(value / scale) * scale;
  }
  return result;
}

// Rows of very different sizes, which no one scale could serve.
Tensor uneven_rows(int64_t rows, int64_t width) {
  return at::randn({rows, width}).mul(at::randint(-30, 30, {rows, 1}).exp2()).to(at::kBFloat16);
}

Tensor stored_by_columns(const Tensor& matrix) { return matrix.t().contiguous().t(); }

double distance(const Tensor& actual, const Tensor& expected) {
  return actual.to(expected.options()).sub(expected).norm().div(expected.norm()).item<double>();
}

template <typename Form>
class Fp8Forms : public testing::TestWithParam<Form> {
 protected:
  void SetUp() override {
    at::manual_seed(1);
    if (this->GetParam().device != at::kCUDA) return;
    if (count_gpus() == 0 || !describe_gpu(0).has_fp8) GTEST_SKIP() << "needs a GPU with FP8";
    use_gpu(0);
  }

  Tensor given(const Tensor& tensor) const { return tensor.clone().to(this->GetParam().device); }
};

struct RoundingForm {
  std::string name;
  std::function<Tensor(const Tensor&)> round_trip;
  at::DeviceType device = at::kCPU;
};

std::vector<RoundingForm> rounding_forms() {
  const auto portable = [](const Tensor& rows) { return round_to_fp8(rows).restored(at::kFloat); };
  const auto sent = [](const Tensor& rows) { return unpack_fp8(pack_fp8(rows), at::kBFloat16); };
  const auto fused = [](const Tensor& rows) {
    const auto launch = rows.is_cuda() ? launch_on_gpu : cuda::launch_on_threads;
    return cuda::round_fused(launch, rows).restored(at::kFloat).slice(1, 0, rows.size(1));
  };
  return {{"Portable", portable},
          {"Message", sent},
          {"FusedOnThreads", fused},
          {"PortableOnCuda", portable, at::kCUDA},
          {"MessageOnCuda", sent, at::kCUDA},
          {"FusedOnCuda", fused, at::kCUDA}};
}

class Fp8Rounding : public Fp8Forms<RoundingForm> {
 protected:
  /// From each way of storing `rows`.
  std::array<Tensor, 2> round_trips(const Tensor& rows) const {
    return {GetParam().round_trip(given(rows)).cpu().to(at::kDouble),
            GetParam().round_trip(given(stored_by_columns(rows))).cpu().to(at::kDouble)};
  }

  void expect_as_table(const Tensor& rows) const {
    for (const Tensor& actual : round_trips(rows)) {
      EXPECT_TRUE(actual.equal(rounded_by_table(rows))) << rows.sizes();
    }
  }
};

TEST_P(Fp8Rounding, TakesEveryBf16ToTheNearestNumberAndTiesToEven) {
  std::vector<float> all;
  for (uint32_t bits = 0; all.empty() || all.back() < 448; bits += 1 << 16)
    all.push_back(std::bit_cast<float>(bits));
  const Tensor row = at::tensor(all).to(at::kBFloat16);
  expect_as_table(at::tensor({1.0F, -1.0F, 0x1p40F}).outer(row).to(at::kBFloat16));
}

TEST_P(Fp8Rounding, ScalesEachRowToTheTopOfTheRange) {
  // The least number beside each maximum is kept or lost, by the scale that the maximum gets.
  const Tensor edges = at::tensor({224.0F, 225.0F, 256.0F, 448.0F, 450.0F, 510.0F, 0.0F})
                           .outer(at::tensor({1.0F, 0x1p-18F, 0x1p-17F}));
  expect_as_table(edges.to(at::kBFloat16));
  for (const auto& [rows, width] : {std::pair{1, 1}, {5, 16}, {70, 275}, {3, 2051}})
    expect_as_table(uneven_rows(rows, width));
}

TEST_P(Fp8Rounding, SpoilsTheRowOfANumberThatIsNotFiniteAndNoOther) {
  const Tensor rows = uneven_rows(5, 40);
  const Tensor expected = rounded_by_table(rows.slice(0, 4));
  for (int row = 0; row < 4; ++row) rows[row][7] = std::array{NAN, -NAN, INFINITY, -INFINITY}[row];
  for (const Tensor& actual : round_trips(rows)) {
    EXPECT_TRUE(actual.slice(0, 0, 4).isnan().all().item<bool>());
    EXPECT_TRUE(actual.slice(0, 4).equal(expected));
  }
}

INSTANTIATE_TEST_SUITE_P(, Fp8Rounding, testing::ValuesIn(rounding_forms()),
                         [](const auto& form) { return form.param.name; });

TEST(Fp8Message, TakesAByteAnElementAndOneARowAndLosesNothingTheSecondTime) {
  for (const int64_t count : {0, 300}) {
    const Tensor bytes = pack_fp8(uneven_rows(count, 37));
    EXPECT_EQ(bytes.scalar_type(), at::kByte);
    EXPECT_EQ(bytes.sizes(), (std::vector<int64_t>{count, 38}));
    const Tensor once = unpack_fp8(bytes, at::kBFloat16);
    EXPECT_TRUE(once.is_contiguous());
    EXPECT_TRUE(unpack_fp8(pack_fp8(once), at::kBFloat16).equal(once));
  }
}

struct ProductForm {
  std::string name;
  at::DeviceType device = at::kCPU;
  bool fused = false;
};

// Rounding the sum to bf16 gives 0.0017. A GPU's FP8 instructions also cut their partial sums.
constexpr double kSumTolerance = 3e-3;

class Fp8Product : public Fp8Forms<ProductForm> {
 protected:
  static Tensor random(at::IntArrayRef sizes) { return at::randn(sizes).to(at::kBFloat16); }
  static Tensor by_table(const Tensor& left, const Tensor& right) {
    return rounded_by_table(left).mm(rounded_by_table(right.t()).t());
  }

  const std::unique_ptr<Kernels> bf16 = widen(make_cpu_kernels());
  const std::unique_ptr<Products> subject =
      GetParam().device == at::kCPU ? emulate_fp8(*bf16) : make_cuda_fp8_products(GetParam().fused);
};

TEST_P(Fp8Product, IsThatOfTheRoundedFactorsHoweverTheyAreStored) {
  for (const auto& [rows, columns, depth] :
       {std::array<int64_t, 3>{1, 19, 1}, {37, 64, 48}, {97, 89, 263}, {7, 1, 2101}}) {
    const Tensor left = random({rows, depth});
    const Tensor right = random({depth, columns});
    const Tensor expected = by_table(left, right);
    for (int form = 0; form < 4; ++form) {
      const Tensor first = given((form & 1) != 0 ? stored_by_columns(left) : left);
      const Tensor second = given((form & 2) != 0 ? stored_by_columns(right) : right);
      EXPECT_LT(distance(subject->product(first, second), expected), kSumTolerance);

      const Tensor sums = first.new_full({rows, columns}, NAN, at::kFloat);
      subject->multiply(sums, Result::overwrite, first, second);
      // In bf16, adding to 1024 would lose most of the product.
      subject->multiply(sums.add_(1024), Result::accumulate, first, second);
      EXPECT_LT(distance(sums.sub(1024), expected.mul(2)), kSumTolerance);
    }
  }
}

// Three bits of fraction put a normal variable off by 2.65% of itself, in the mean square. The two
// factors' errors are independent.
TEST_P(Fp8Product, StraysAsFarAsE4m3PredictsForwardAndBackward) {
  const Tensor inputs = random({200, 96});
  const Tensor weight = random({112, 96}).mul(0.02);
  const Tensor gradient = random({200, 112}).mul(1e-7);
  for (const auto& [left, right] :
       {std::pair{inputs, weight.t()}, {gradient, weight}, {gradient.t(), inputs}}) {
    const Tensor exact = left.to(at::kDouble).mm(right.to(at::kDouble));
    EXPECT_NEAR(distance(subject->product(given(left), given(right)), exact), 0.0265 * std::sqrt(2),
                0.002);
    EXPECT_LT(distance(bf16->product(left, right), exact), kSumTolerance);
  }
}

TEST_P(Fp8Product, KeepsZerosAndWhatIsNotFinite) {
  const Tensor left = random({4, 32});
  left[0].zero_();
  left[1][5] = INFINITY;
  const Tensor right = random({32, 16});
  right[9][15] = NAN;
  const Tensor actual = subject->product(given(left), given(right)).cpu();
  EXPECT_TRUE(actual[0].slice(0, 0, 15).eq(0).all().item<bool>());
  EXPECT_TRUE(actual[1].isnan().all().item<bool>());
  EXPECT_TRUE(actual.select(1, 15).isnan().all().item<bool>());
  EXPECT_EQ(actual.isnan().sum().item<int64_t>(), 16 + 3);
}

TEST_P(Fp8Product, TakesFactorsWithNoRows) {
  const Tensor none = given(random({0, 16}));
  EXPECT_EQ(subject->product(none, given(random({16, 5}))).sizes(), (std::vector<int64_t>{0, 5}));
  const Tensor sums = none.new_ones({16, 16}, at::kFloat);
  subject->multiply(sums, Result::accumulate, none.t(), none);
  EXPECT_TRUE(sums.eq(1).all().item<bool>());
  subject->multiply(sums, Result::overwrite, none.t(), none);
  EXPECT_TRUE(sums.eq(0).all().item<bool>());
}

TEST_P(Fp8Product, RoundsEachGroupOfRows) {
  const RowGroups groups{{{0, 3}, {3, 3}, {3, 40}}, given(at::tensor({3, 3, 40}))};
  const Tensor inputs = random({40, 21});
  const Tensor stack = random({3, 32, 21}).transpose(1, 2);
  const Tensor gradient = random({40, 32});
  const Tensor outputs = subject->grouped_product(given(inputs), given(stack), groups);
  const Tensor sums = outputs.new_ones({3, 32, 21}, at::kFloat);
  subject->multiply_within_groups(sums, Result::overwrite, given(gradient), given(inputs), groups);
  EXPECT_TRUE(sums[1].eq(0).all().item<bool>());
  for (const int group : {0, 2}) {
    const auto part = [rows = groups.rows[group]](const Tensor& matrix) {
      return matrix.slice(0, rows.begin, rows.end);
    };
    EXPECT_LT(distance(part(outputs), by_table(part(inputs), stack[group])), kSumTolerance);
    EXPECT_LT(distance(sums[group], by_table(part(gradient).t(), part(inputs))), kSumTolerance);
  }
}

INSTANTIATE_TEST_SUITE_P(, Fp8Product,
                         testing::Values(ProductForm{"Emulated"}, ProductForm{"Cuda", at::kCUDA},
                                         ProductForm{"CudaFused", at::kCUDA, true}),
                         [](const auto& form) { return form.param.name; });

}  // namespace
}  // namespace shardwright
