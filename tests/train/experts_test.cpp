#include "base/wire.h"
#include "runtime/run_job.h"
#include "train/split_model.h"

namespace shardwright {
namespace {

class Experts : public SplitModel {
 protected:
  struct Result {
    std::vector<double> tally;  // The balance loss, and then the load.
    TensorFiles gradients;
  };

  Result step(const Strategy& strategy, int64_t micro_batch, bool has_blank_routers) const {
    Job job = job_for(strategy, micro_batch, "mixtral", R"(, "num_experts_per_tok": 1)");
    job.balance_loss = 0.5;
    const ModelSpec& model = job.source.spec;
    Result result{.gradients = scratch_tensors(model)};
    const auto reports = run_job(job, [&](Engine& engine) {
      for (const Cell& cell : engine.parameters().shard().cells) {
        if (has_blank_routers && model.tensors[cell.tensor].name.ends_with(".gate.weight")) {
          engine.parameters().values(cell).zero_();
        }
      }
      const auto [balance_loss, load] =
          engine.compute_gradients(engine.prepare(samples_with_targets({19, 4, 11}))).experts;
      engine.parameters().save_gradients(result.gradients);
      std::vector<double> tally = engine.read(load);
      tally.insert(tally.begin(), balance_loss.item<double>());
      return to_bytes(tally);
    });
    result.tally = from_bytes<std::vector<double>>(reports.front());
    return result;
  }

  static void expect_same(const Result& actual, const Result& expected) {
    EXPECT_THAT(actual.tally, testing::Pointwise(testing::DoubleNear(1e-6), expected.tally));
    EXPECT_LT(worst_error(actual.gradients, expected.gradients), 1e-5);
  }
};

// A router of zeros ties every expert, and so sends every token to the same one.
TEST_F(Experts, DropNoTokenWhenAllGoToOne) {
  const Result alone = step({}, 3, true);
  EXPECT_EQ(std::ranges::count(alone.tally, 3 * kSampleLength), 3);
  EXPECT_EQ(std::ranges::count(alone.tally, 0), 3 * 4);
  expect_same(step({{.data = 3, .experts = 3}}, 1, true), alone);
  expect_same(step({{.tensor = 2, .data = 2, .experts = 2, .expert_tensor = 2}}, 1, true), alone);
}

// Four replicas share three samples, so one runs a filler.
TEST_F(Experts, CountEachTokenOnceUnderRecomputationAndWithIdleReplicas) {
  const Result alone = step({}, 3, false);
  EXPECT_EQ(std::reduce(alone.tally.begin() + 1, alone.tally.end()), 3 * 3 * kSampleLength);
  EXPECT_GT(alone.tally[0], 0.5);
  expect_same(step({.mesh = {.data = 4, .experts = 2}, .recompute = Recompute::full}, 1, false),
              alone);
  expect_same(step({{.tensor = 2, .context = 3, .experts = 3}}, 2, false), alone);
}

TEST_F(Experts, CountOnceInTheNormWhateverTheCopies) {
  const auto job = [&](const Strategy& strategy) { return job_for(strategy, 1, "qwen3_moe"); };
  expect_equal_to_one_rank(
      samples_with_targets({19, 4, 11, 7, 0}),
      {job({{.data = 7, .experts = 7}}), job({{.tensor = 3, .data = 2, .expert_tensor = 3}}),
       job({.mesh = {.data = 6, .experts = 2}, .zero = 3, .zero_group = 2})});
}

}  // namespace
}  // namespace shardwright
