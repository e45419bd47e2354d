// Whole runs over the real NCCL, for which one GPU is enough.

#include <csignal>

#include "runtime/gpu_survey.h"
#include "support/nccl.h"
#include "train/split_model.h"
#include "train/train.h"

namespace shardwright {
namespace {

struct FatalSamples : Dataset {
  std::optional<int64_t> fatal;  // The rank dies as it reads this one.

  int64_t size() const override { return 16; }
  Sample sample(int64_t index) const override {
    if (index == fatal) raise(SIGKILL);
    return samples_with_targets({11}, index).front();
  }
};

class NcclOnOneGpu : public SplitModel {
 protected:
  void SetUp() override {
    gpus_ = survey_gpus();
    if (gpus_.count == 0) GTEST_SKIP() << "needs a GPU";
    gpus_.count = 1;
  }

  void expect_weights_of_one_cpu_rank(const Strategy& strategy, const Connection& connection) {
    Job job = job_for(strategy);
    job.gpus = gpus_;
    job.launch = {.threads = 1, .spares = 1, .gpus = 1, .may_share_gpus = true};
    EXPECT_LT(worst_error(trained(job, "gpu", &connection), trained(job_for({}), "cpu", nullptr)),
              1e-5);
  }

  const std::shared_ptr<FatalSamples> samples = std::make_shared<FatalSamples>();

 private:
  TensorFiles trained(Job job, const char* name, const Connection* connection) const {
    job.sequence_length = kSampleLength;
    job.strict_transport = false;
    const TrainingPlan plan{.data = {samples},
                            .steps = 4,
                            .global_batch = 4,
                            .shuffle = false,
                            .optimizer = {.name = "sgd"},
                            .learning_rate = {.peak = 0.1},
                            .out = folder.path() / name,
                            .save_every = 2};
    train(job, plan, connection);
    return *open_model(plan.out).weights;
  }

  GpuSurvey gpus_;
};

TEST_F(NcclOnOneGpu, TrainsWithTensorsAndStagesSplit) {
  expect_weights_of_one_cpu_rank(
      {.mesh = {.tensor = 2, .pipeline = 2}, .schedule = "dualpipe", .sequence_parallel = true},
      {make_nccl_transport_on_one_gpu});
}

TEST_F(NcclOnOneGpu, TrainsWithShardedWeights) {
  expect_weights_of_one_cpu_rank({.mesh = {.data = 3}, .zero = 3},
                                 {make_nccl_transport_on_one_gpu});
}

TEST_F(NcclOnOneGpu, ReplacesALostRank) {
  const auto doom_one = [&](const RankSeat& seat) {
    if (seat.roster.generation == 1 && seat.rank == 1) samples->fatal = 12;
    return make_nccl_transport_on_one_gpu(seat);
  };
  testing::internal::CaptureStderr();
  EXPECT_NO_THROW(expect_weights_of_one_cpu_rank({.mesh = {.data = 2}}, {doom_one}));
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::HasSubstr("with the state that the ranks hold"));
}

}  // namespace
}  // namespace shardwright
