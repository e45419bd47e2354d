#include "train/split_model.h"

namespace shardwright {
namespace {

class ContextParallel : public SplitModel, public testing::WithParamInterface<ContextMode> {
 protected:
  Job job_on(Mesh mesh, std::string_view more_fields = "") const {
    return job_for({.mesh = mesh, .context_mode = GetParam()}, 2, "mistral", more_fields);
  }
};

TEST_P(ContextParallel, LetsNothingOfOneDocumentReachAnother) {
  const Job job = job_on({.context = 3});
  std::vector<Sample> samples = samples_with_targets({kSampleLength - 7});  // The second document.
  const TensorFiles before = scratch_tensors(job.source.spec);
  const TensorFiles after = scratch_tensors(job.source.spec);
  const double loss = write_gradients(job, samples, before).loss;
  std::fill_n(samples[0].tokens.begin(), 7, 100);
  EXPECT_EQ(write_gradients(job, samples, after).loss, loss);
  EXPECT_EQ(worst_error(after, before), 0);
  samples[0].tokens[7] = 100;
  EXPECT_NE(write_gradients(job, samples, after).loss, loss);
}

TEST_P(ContextParallel, CopesWithStripesThatHaveNoTargetOrNoToken) {
  std::vector<Sample> samples = samples_with_targets({1, 0});
  samples.push_back({.tokens = {5, 6}, .targets = {6, 7}, .document_lengths = {2}});
  Job pipelined = job_on({.pipeline = 2, .context = 3});
  pipelined.micro_batch = 1;
  expect_equal_to_one_rank(samples, {job_on({.context = 4}), pipelined});
}

TEST_P(ContextParallel, TakesMoreRanksThanHeadsAndThanTheWindow) {
  constexpr std::string_view kFields =
      R"(, "num_attention_heads": 4, "num_key_value_heads": 2, "sliding_window": 3)";
  expect_equal_to_one_rank(samples_with_targets({19, 8, 13}),
                           {job_on({.context = 5}, kFields),
                            job_on({.tensor = 2, .context = 2, .columns = 2}, kFields)});
}

INSTANTIATE_TEST_SUITE_P(Modes, ContextParallel,
                         testing::Values(ContextMode::ring, ContextMode::ulysses),
                         [](const auto& each) { return each.index == 0 ? "Ring" : "Ulysses"; });

}  // namespace
}  // namespace shardwright
