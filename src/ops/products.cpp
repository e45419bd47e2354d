#include "ops/products.h"

namespace shardwright {

using at::Tensor;

void Products::multiply(const Tensor& out, Result result, const Tensor& left,
                        const Tensor& right) const {
  out.addmm_(left, right, /*beta=*/result == Result::accumulate ? 1 : 0);
}

Tensor Products::product(const Tensor& left, const Tensor& right) const {
  Tensor out = left.new_empty({left.size(0), right.size(1)});
  multiply(out, Result::overwrite, left, right);
  return out;
}

Tensor Products::grouped_product(const Tensor& left, const Tensor& stack,
                                 const RowGroups& groups) const {
  Tensor out = left.new_empty({left.size(0), stack.size(2)});
  for (int64_t group = 0; group < std::ssize(groups.rows); ++group) {
    const auto [begin, end] = groups.rows[group];
    if (begin == end) continue;
    multiply(out.slice(0, begin, end), Result::overwrite, left.slice(0, begin, end), stack[group]);
  }
  return out;
}

void Products::multiply_within_groups(const Tensor& out, Result result, const Tensor& left,
                                      const Tensor& right, const RowGroups& groups) const {
  for (int64_t group = 0; group < std::ssize(groups.rows); ++group) {
    const auto [begin, end] = groups.rows[group];
    if (begin < end) {
      multiply(out[group], result, left.slice(0, begin, end).t(), right.slice(0, begin, end));
    } else if (result == Result::overwrite) {
      out[group].zero_();
    }
  }
}

}  // namespace shardwright
