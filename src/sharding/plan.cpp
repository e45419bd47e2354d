// Predicts bytes from shapes alone, and picks the way to multiply that sends the fewest.

#include <algorithm>
#include <array>

#include "sharding/checks.h"
#include "sharding/region.h"
#include "sharding/sums.h"

namespace shardwright::sharding {
namespace {

constexpr std::array<std::string_view, 6> kMethodNames = {
    "local", "all_gather", "reduce_scatter", "all_reduce", "summa", "cannon"};

struct Problem {
  Grid grid;
  MatrixSpec left;
  MatrixSpec right;
  std::optional<Placement> result;

  Shape product_shape() const { return {left.shape.rows, right.shape.columns}; }
};

int64_t bytes_of(int64_t elements, at::ScalarType type) {
  return elements * static_cast<int64_t>(c10::elementSize(type));
}

// SUMMA runs on blocks of any size, so it tries each size that is in use already.
std::vector<Placement> tilings_in(const Problem& problem) {
  std::vector<Placement> tilings = {kBlocks};
  for (const Placement each :
       {problem.left.placement, problem.right.placement, problem.result.value_or(kBlocks)}) {
    if (each.kind == Placement::Kind::block_cyclic) tilings.push_back(each);
  }
  return tilings;
}

// Every way to multiply, with the bytes of the middle step alone. The first wins a tie, so the one
// that may repeat the whole product on every rank is last.
std::vector<Plan> candidates(const Problem& problem) {
  const auto& [grid, left, right, result] = problem;
  const int64_t sums =
      bytes_of(problem.product_shape().elements(), sum_type(left.type)) * (grid.ranks() - 1);
  // Each element of the left visits its row of the grid, and each of the right its column.
  const int64_t visits = bytes_of(left.shape.elements(), left.type) * (grid.columns - 1) +
                         bytes_of(right.shape.elements(), right.type) * (grid.rows - 1);

  std::vector<Plan> plans = {{Method::local, kByRows, kReplicated, kByRows},
                             {Method::local, kReplicated, kByColumns, kByColumns}};
  plans.push_back(
      result == kReplicated
          ? Plan{Method::all_reduce, kByColumns, kByRows, kReplicated, 2 * sums}
          : Plan{Method::reduce_scatter, kByColumns, kByRows, result.value_or(kByRows), sums});
  const std::vector<Placement> tilings = tilings_in(problem);
  for (const Placement first : tilings) {
    for (const Placement second : tilings) {
      if (first.kind != second.kind) continue;
      const Placement product{first.kind, {first.block.rows, second.block.columns}};
      plans.push_back({Method::summa, first, second, product, visits});
    }
  }
  if (grid.rows == grid.columns) {
    plans.push_back({Method::cannon, kSkewedLeft, kSkewedUp, kBlocks, visits});
  }
  plans.push_back({Method::local, kReplicated, kReplicated, result.value_or(kByRows)});
  return plans;
}

// A local product that needs a matrix replicated, before or after, is the all-gather method.
void add_reshards(Plan& plan, const Problem& problem) {
  const auto add = [&](const MatrixSpec& spec, Placement target) {
    const int64_t bytes = reshard_bytes(problem.grid, spec, target);
    plan.bytes += bytes;
    if (plan.method == Method::local && target == kReplicated && bytes > 0) {
      plan.method = Method::all_gather;
    }
  };
  add(problem.left, plan.left);
  add(problem.right, plan.right);
  add({problem.product_shape(), plan.product, problem.left.type},
      problem.result.value_or(plan.product));
}

void check_problem(const Problem& problem) {
  const auto& [grid, left, right, result] = problem;
  check_grid("matmul", grid);
  check_spec("matmul", left);
  check_spec("matmul", right);
  if (result) check_placement("matmul", *result);
  if (left.shape.columns != right.shape.rows) {
    throw InputError("matmul: the inner sizes must agree, but the operands are {} x {} and {} x {}",
                     left.shape.rows, left.shape.columns, right.shape.rows, right.shape.columns);
  }
  if (left.type != right.type) {
    throw InputError("matmul: the operands must have one type, but are {} and {}",
                     c10::toString(left.type), c10::toString(right.type));
  }
}

}  // namespace

std::string_view name_of(Method method) { return kMethodNames.at(static_cast<size_t>(method)); }

int64_t reshard_bytes(Grid grid, const MatrixSpec& spec, Placement target) {
  check_grid("reshard", grid);
  check_spec("reshard", spec);
  check_placement("reshard", target);
  int64_t missing = 0;
  for (int rank = 0; rank < grid.ranks(); ++rank) {
    const Region held = region_of(grid, spec.shape, spec.placement, rank);
    const Region wanted = region_of(grid, spec.shape, target, rank);
    missing += wanted.shape().elements() - overlap(held, wanted).shape().elements();
  }
  return bytes_of(missing, spec.type);
}

Plan plan_matmul(Grid grid, const MatrixSpec& left, const MatrixSpec& right,
                 std::optional<Placement> result) {
  const Problem problem{grid, left, right, result};
  check_problem(problem);
  std::vector<Plan> plans = candidates(problem);
  for (Plan& plan : plans) add_reshards(plan, problem);
  return *std::ranges::min_element(plans, {}, &Plan::bytes);
}

}  // namespace shardwright::sharding
