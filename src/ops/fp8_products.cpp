#include "ops/fp8_products.h"

#include "ops/fp8.h"

namespace shardwright {
namespace {

class EmulatedFp8Products : public Fp8Products {
 public:
  explicit EmulatedFp8Products(const Products& exact) : exact_(exact) {}

 private:
  void multiply_rounded(const Tensor& out, const Tensor& left, const Tensor& right) const override {
    exact_.multiply(out, Result::overwrite, round_to_fp8(left).restored(at::kBFloat16),
                    round_to_fp8(right.t()).restored(at::kBFloat16).t());
  }

  const Products& exact_;
};

}  // namespace

void Fp8Products::multiply(const Tensor& out, Result result, const Tensor& left,
                           const Tensor& right) const {
  if (left.numel() == 0 || right.numel() == 0) {
    if (result == Result::overwrite) out.zero_();
  } else if (result == Result::overwrite && out.scalar_type() == at::kBFloat16) {
    multiply_rounded(out, left, right);
  } else {
    const Tensor narrow = out.new_empty(out.sizes(), at::kBFloat16);
    multiply_rounded(narrow, left, right);
    result == Result::overwrite ? out.copy_(narrow) : out.add_(narrow);
  }
}

std::unique_ptr<Products> emulate_fp8(const Products& exact) {
  return std::make_unique<EmulatedFp8Products>(exact);
}

}  // namespace shardwright
