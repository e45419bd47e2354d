#include "shardwright/sharding.h"

#include <ATen/Parallel.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <gtest/gtest.h>

#include <array>
#include <set>

#include "support/ranks.h"

namespace shardwright::sharding {
namespace {

using at::Tensor;

constexpr std::array kPlacements = {kReplicated, kByRows,   kByColumns,         kBlocks,
                                    kSkewedLeft, kSkewedUp, block_cyclic(2, 3), block_cyclic(1, 2)};

// The product of an m x k and a k x n matrix.
struct Sizes {
  int64_t m, k, n;
};
constexpr Sizes kPrimes{13, 11, 7};
constexpr Sizes kLongInner{5, 37, 7};  // Partial sums are cheaper than the operands.
constexpr Sizes kTiny{2, 1, 3};        // Most ranks hold nothing.

// Whole numbers with a long period: exact in bf16, with sums that are exact only in fp32.
Tensor numbers(int64_t rows, int64_t columns, at::ScalarType type = at::kFloat) {
  const Tensor count = at::arange(rows * columns).view({rows, columns});
  return count.mul(89).add(rows).remainder(251).sub(125).to(type);
}

Tensor box_of(const Tensor& tensor, Box box) {
  return tensor.slice(0, box.rows.begin, box.rows.end).slice(1, box.columns.begin, box.columns.end);
}

// One rank's side of many cases. Their bytes are summed over ranks once, at the end.
class Cases {
 public:
  Cases(Generation& generation, Grid grid) : team_(generation, grid) {}

  void reshard_every_pair(const Tensor& whole) {
    for (size_t pair = 0; pair < placements_.size() * placements_.size(); ++pair) {
      const Matrix source = place(team_, whole, placements_[pair / placements_.size()]);
      const Placement target = placements_[pair % placements_.size()];
      const Matrix moved = reshard(team_, source, target);
      EXPECT_EQ(moved.spec.placement, target);
      record(fmt::format("reshard {} of {} elements", pair, whole.numel()), moved, whole,
             reshard_bytes(team_.grid(), source.spec, target));
    }
  }

  // Over nine values of `round`, each pair meets each result, and none.
  void multiply_every_pair(Sizes sizes, size_t round, at::ScalarType type = at::kFloat) {
    const Tensor a = numbers(sizes.m, sizes.k, type);
    const Tensor b = numbers(sizes.k, sizes.n, type);
    const Tensor expected = a.to(at::kDouble).mm(b.to(at::kDouble)).to(type);
    for (size_t pair = 0; pair < placements_.size() * placements_.size(); ++pair) {
      const Matrix left = place(team_, a, placements_[pair / placements_.size()]);
      Matrix right = place(team_, b, placements_[pair % placements_.size()]);
      right.local = right.local.t().contiguous().t();  // A share need not be contiguous.
      const size_t choice = (pair + round) % (placements_.size() + 1);
      std::optional<Placement> result;
      if (choice < placements_.size()) result = placements_[choice];

      const auto [product, plan] = matmul(team_, left, right, result);
      const std::string name =
          fmt::format("{} of pair {} to {}, k = {}", name_of(plan.method), pair, choice, sizes.k);
      EXPECT_EQ(product.spec.placement, result.value_or(plan.product)) << name;
      EXPECT_TRUE(holds(left, a) && holds(right, b)) << name;
      record(name, product, expected, plan.bytes);
      methods_.insert(plan.method);
    }
  }

  // Checking a large matrix in tiny cells would be slow.
  void enlarge_blocks(int64_t factor) {
    for (auto& [kind, block] : placements_) block = {block.rows * factor, block.columns * factor};
  }

  void expect_predicted_bytes() {
    const Tensor sent = at::tensor(sent_);
    team_.generation().everyone().all_reduce(sent)->wait();
    for (size_t index = 0; index < names_.size(); ++index) {
      EXPECT_EQ(sent.data_ptr<int64_t>()[index], predicted_[index]) << names_[index];
    }
  }

  size_t methods_seen() const { return methods_.size(); }

 private:
  bool holds(const Matrix& matrix, const Tensor& whole) const {
    const Shard shard = shard_of(team_.grid(), matrix.spec, team_.rank());
    const Shard::Buffer buffer = shard.buffers.at(0);
    return matrix.local.sizes().equals({buffer.rows, buffer.columns}) &&
           matrix.spec.shape == Shape{whole.size(0), whole.size(1)} &&
           std::ranges::all_of(shard.cells, [&](const Cell& cell) {
             return box_of(matrix.local, cell.local).equal(box_of(whole, cell.box));
           });
  }

  void record(const std::string& name, const Matrix& matrix, const Tensor& whole, int64_t bytes) {
    EXPECT_TRUE(holds(matrix, whole)) << name;
    names_.push_back(name);
    predicted_.push_back(bytes);
    sent_.push_back(team_.bytes_sent() - counted_);
    counted_ = team_.bytes_sent();
  }

  Team team_;
  std::array<Placement, kPlacements.size()> placements_ = kPlacements;
  int64_t counted_ = team_.bytes_sent();
  std::vector<std::string> names_;
  std::vector<int64_t> predicted_;
  std::vector<int64_t> sent_;
  std::set<Method> methods_;
};

void on_grid(Grid grid, const Connection& connection, const std::function<void(Cases&)>& body) {
  on_ranks(grid.ranks(), [&](const RankSeat& seat) {
    at::set_num_threads(1);
    Generation generation(seat, connection);
    Cases cases(generation, grid);
    body(cases);
    cases.expect_predicted_bytes();
    generation.leave();
    return std::string();
  });
}

void try_every_pair(Cases& cases) {
  cases.reshard_every_pair(numbers(13, 11));
  cases.reshard_every_pair(numbers(1, 2));
  cases.multiply_every_pair(kPrimes, 0);
  cases.multiply_every_pair(kLongInner, 1);
  cases.multiply_every_pair(kTiny, 2);
}

TEST(Sharding, EveryPairReachesEveryResultAndType) {
  on_grid({2, 2}, {}, [](Cases& cases) {
    try_every_pair(cases);
    for (size_t round = 1; round <= kPlacements.size(); ++round) {
      cases.multiply_every_pair(kPrimes, round, round % 2 == 0 ? at::kDouble : at::kFloat);
    }
    cases.reshard_every_pair(numbers(5, 7, at::kBFloat16));
    cases.multiply_every_pair(kLongInner, 1, at::kBFloat16);
    cases.multiply_every_pair({3, 0, 2}, 0);
    cases.multiply_every_pair({0, 3, 2}, 0);
    cases.enlarge_blocks(16);
    cases.multiply_every_pair({211, 401, 199}, 3);  // Large messages take other paths in UCC.
    EXPECT_EQ(cases.methods_seen(), 6);
  });
}

// On a side of two, left and right are the same neighbour. On a side of three they are not.
TEST(Sharding, EveryPairOnThreeByThree) {
  on_grid({3, 3}, {}, [](Cases& cases) {
    try_every_pair(cases);
    EXPECT_EQ(cases.methods_seen(), 6);
  });
}

TEST(Sharding, EveryPairOnTwoByThreeUnderTheStrictContract) {
  on_grid({2, 3}, {.strict = true}, [](Cases& cases) {
    try_every_pair(cases);
    EXPECT_EQ(cases.methods_seen(), 5);  // Cannon needs a square.
  });
}

TEST(Sharding, EveryPairOnOneColumnAndOnOneRank) {
  on_grid({3, 1}, {}, try_every_pair);
  on_grid({1, 1}, {}, try_every_pair);
}

// The owner of each element of a 5 x 7 matrix on a 2 x 3 grid, row after row.
std::string draw_owners(Placement placement) {
  std::string picture = "....... ....... ....... ....... .......";
  for (int rank = 0; rank < 6; ++rank) {
    for (const Cell& cell : shard_of({2, 3}, {{5, 7}, placement}, rank).cells) {
      EXPECT_EQ(cell.holders.size(), placement == kReplicated ? 6 : 1);
      for (int64_t row = cell.box.rows.begin; cell.owned && row < cell.box.rows.end; ++row) {
        const int64_t width = cell.box.columns.size();
        const int64_t start = row * 8 + cell.box.columns.begin;
        EXPECT_EQ(picture.substr(start, width), std::string(width, '.'));
        picture.replace(start, width, width, '0' + rank);
      }
    }
  }
  return picture;
}

TEST(Sharding, PlacementsGiveEachElementItsOwner) {
  EXPECT_EQ(draw_owners(kReplicated), "0000000 0000000 0000000 0000000 0000000");
  EXPECT_EQ(draw_owners(kByRows), "0000000 1111111 2222222 3333333 4444444");
  EXPECT_EQ(draw_owners(kByColumns), "0012345 0012345 0012345 0012345 0012345");
  EXPECT_EQ(draw_owners(kBlocks), "0001122 0001122 0001122 3334455 3334455");
  EXPECT_EQ(draw_owners(kSkewedLeft), "0001122 0001122 0001122 5553344 5553344");
  EXPECT_EQ(draw_owners(kSkewedUp), "0004422 0004422 0004422 3331155 3331155");
  EXPECT_EQ(draw_owners(block_cyclic(2, 1)), "0120120 0120120 3453453 3453453 0120120");
  EXPECT_EQ(draw_owners(block_cyclic(INT64_MAX, 5)), "0000011 0000011 0000011 0000011 0000011");
}

std::string choice(Sizes sizes, Placement left, Placement right,
                   std::optional<Placement> result = {}) {
  const Plan plan =
      plan_matmul({3, 3}, {{sizes.m, sizes.k}, left}, {{sizes.k, sizes.n}, right}, result);
  return fmt::format("{} {}", name_of(plan.method), plan.bytes / 4);
}

TEST(Sharding, ChoosesTheMethodThatSendsTheFewestElements) {
  EXPECT_EQ(choice({90, 90, 90}, kByRows, kReplicated), "local 0");
  EXPECT_EQ(choice({90, 90, 90}, kReplicated, kReplicated, kSkewedUp), "local 0");
  EXPECT_EQ(choice({900, 10, 10}, kByRows, kByRows), "all_gather 800");  // 100 to 8 others.
  EXPECT_EQ(choice({10, 10, 900}, kBlocks, kByColumns), "all_gather 800");
  EXPECT_EQ(choice({10, 900, 10}, kByColumns, kByRows, kBlocks), "reduce_scatter 800");
  EXPECT_EQ(choice({10, 900, 10}, kByColumns, kByRows, kReplicated), "all_reduce 1600");
  EXPECT_EQ(choice({10, 10, 10}, kBlocks, kBlocks), "summa 400");  // 200 to 2 others.
  EXPECT_EQ(choice({10, 10, 10}, block_cyclic(1, 2), block_cyclic(3, 1)), "summa 400");
  EXPECT_EQ(choice({10, 10, 10}, kSkewedLeft, kSkewedUp), "cannon 400");
  // Placements that suit a reduce-scatter lose to a reshard when the product is large.
  EXPECT_EQ(choice({90, 9, 90}, kByColumns, kByRows), "summa 4500");  // 720 + 540 + 2 * 1620.
}

void expect_refusal(std::string_view message, const std::function<void()>& call) {
  try {
    call();
    ADD_FAILURE() << "not refused: " << message;
  } catch (const InputError& error) {
    EXPECT_NE(std::string_view(error.what()).find(message), std::string::npos) << error.what();
  }
}

TEST(Sharding, RefusesBadInput) {
  on_ranks(1, [](const RankSeat& seat) {
    Generation generation(seat, {});
    const Team team(generation, {1, 1});
    const Matrix wide = place(team, numbers(2, 3), kByRows);
    const Matrix tall = place(team, numbers(3, 2, at::kDouble), kByRows);
    const Matrix elsewhere{wide.spec, at::empty({2, 3}, at::kMeta)};
    expect_refusal("needs 6 ranks, but the job has 1", [&] { Team(generation, {2, 3}); });
    expect_refusal("positive sides", [&] { Team(generation, {-1, -1}); });
    expect_refusal("has no rank 4", [&] { shard_of({2, 2}, wide.spec, 4); });
    expect_refusal("cannot be -1 x 2", [] { shard_of({}, {{-1, 2}}, 0); });
    expect_refusal("the tensor has 1", [&] { place(team, at::arange(3), kBlocks); });
    expect_refusal("but are Long", [&] { place(team, numbers(1, 1, at::kLong), kBlocks); });
    expect_refusal("detach", [&] { place(team, numbers(1, 1).requires_grad_(), kBlocks); });
    expect_refusal("but is 0 x 2", [&] { reshard(team, wide, block_cyclic(0, 2)); });
    expect_refusal("only a block-cyclic", [&] { reshard(team, wide, {kBlocks.kind, {2, 2}}); });
    expect_refusal("undefined", [&] { reshard(team, {wide.spec, {}}, kBlocks); });
    expect_refusal("rank 0 must hold 2 x 3 Float of a 2 x 3 matrix, but has 3 x 2 Double",
                   [&] { reshard(team, {wide.spec, tall.local}, kBlocks); });
    expect_refusal("are 2 x 3 and 2 x 3", [&] { matmul(team, wide, wide); });
    expect_refusal("are Float and Double", [&] { matmul(team, wide, tall); });
    expect_refusal("has cpu and meta", [&] { matmul(team, wide, elsewhere); });
    return std::string();
  });
}

}  // namespace
}  // namespace shardwright::sharding
