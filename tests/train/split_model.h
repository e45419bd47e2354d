#pragma once

#include <algorithm>
#include <vector>

#include "base/random.h"
#include "runtime/job.h"
#include "support/models.h"
#include "train/check.h"

namespace shardwright {

constexpr int kSampleLength = 19;

/// A sample for each entry, with that many targets.
inline std::vector<Sample> samples_with_targets(const std::vector<int>& counts, uint64_t seed = 0) {
  std::vector<Sample> samples;
  for (const int count : counts) {
    const RandomStream stream = RandomStream(seed, "test").child(samples.size());
    Sample& sample = samples.emplace_back(Sample{.document_lengths = {7, kSampleLength - 7}});
    for (int index = 0; index < kSampleLength; ++index) {
      sample.tokens.push_back(stream.bits(index) % 101);
      sample.targets.push_back(index < kSampleLength - count ? kNoTarget
                                                             : stream.bits(index + 1) % 101);
    }
  }
  return samples;
}

inline double worst_error(const TensorFiles& actual, const TensorFiles& expected) {
  double worst = 0;
  for (size_t index = 0; index < actual.size(); ++index) {
    worst = std::max(worst, relative_error(actual[index], expected[index]));
  }
  return worst;
}

/// Makes jobs on a model in which nothing divides, over the strict transport.
class SplitModel : public testing::Test {
 protected:
  Job job_for(const Strategy& strategy, int64_t micro_batch = 1, std::string_view family = "qwen3",
              std::string_view more_fields = "") const {
    Job job{.source = open_model(write_awkward_config(folder, family, more_fields)),
            .micro_batch = micro_batch,
            .launch = {.threads = 1},
            .strict_transport = true};
    job.layout = make_layout(job.source.spec, strategy, kSampleLength);
    return job;
  }

  /// The jobs all have one model.
  static void expect_equal_to_one_rank(const std::vector<Sample>& samples,
                                       const std::vector<Job>& jobs) {
    Job alone = jobs.front();
    alone.layout = make_layout(alone.source.spec, {}, kSampleLength);
    alone.micro_batch = 100;
    const TensorFiles expected = scratch_tensors(alone.source.spec);
    const GradientRun reference = write_gradients(alone, samples, expected);
    for (const Job& job : jobs) {
      const TensorFiles actual = scratch_tensors(job.source.spec);
      const GradientRun run = write_gradients(job, samples, actual);
      EXPECT_LT(worst_error(actual, expected), 1e-5);
      EXPECT_NEAR(run.loss, reference.loss, 1e-6 * reference.loss);
      EXPECT_NEAR(run.gradient_norm, reference.gradient_norm, 1e-6 * reference.gradient_norm);
    }
  }

  TestFolder folder;
};

}  // namespace shardwright
