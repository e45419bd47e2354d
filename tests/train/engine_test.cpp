#include "runtime/engine.h"

#include <sstream>

#include "base/random.h"
#include "gpu/gpu.h"
#include "runtime/run_job.h"
#include "support/models.h"
#include "support/ranks.h"
#include "train/check.h"
#include "train/optimizer.h"

namespace shardwright {
namespace {

// A sample for each entry, with that many targets.
std::vector<Sample> samples_with_targets(const std::vector<int>& counts, uint64_t seed = 0) {
  constexpr int kLength = 19;
  std::vector<Sample> samples;
  for (const int count : counts) {
    const RandomStream stream = RandomStream(seed, "test").child(samples.size());
    Sample& sample = samples.emplace_back(Sample{.document_lengths = {7, kLength - 7}});
    for (int index = 0; index < kLength; ++index) {
      sample.tokens.push_back(stream.bits(index) % 101);
      sample.targets.push_back(index < kLength - count ? kNoTarget : stream.bits(index + 1) % 101);
    }
  }
  return samples;
}

class SplitModel : public testing::Test {
 protected:
  Job job_for(Mesh mesh, int64_t micro_batch = 1, std::string_view family = "qwen3",
              std::string_view more_fields = "") const {
    Job job{.source = open_model(write_awkward_config(folder, family, more_fields)),
            .micro_batch = micro_batch,
            .strict_transport = true};
    job.layout = make_layout(job.source.spec, mesh, "1f1b", 19);
    return job;
  }

  static double worst_error(const TensorFiles& actual, const TensorFiles& expected) {
    double worst = 0;
    for (size_t index = 0; index < actual.size(); ++index) {
      worst = std::max(worst, relative_error(actual[index], expected[index]));
    }
    return worst;
  }

  void expect_equal_to_one_rank(const std::vector<Sample>& samples, const std::vector<Job>& jobs) {
    const Job alone = job_for({}, 100);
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

TEST_F(SplitModel, WeighsEveryTargetAlikeHoweverUnequalTheMicrobatches) {
  expect_equal_to_one_rank(samples_with_targets({19, 1, 0, 2, 17, 0, 0}),
                           {job_for({}, 1), job_for({}, 3), job_for({.data = 3}, 2),
                            job_for({.tensor = 2, .data = 2, .pipeline = 2})});
}

TEST_F(SplitModel, CopesWithReplicasThatHaveNoSample) {
  expect_equal_to_one_rank(samples_with_targets({5, 9}), {job_for({.data = 3, .pipeline = 2})});
}

TEST_F(SplitModel, GivesZeroForABatchWithNoTargets) {
  const Job job = job_for({.tensor = 2, .pipeline = 2});
  const GradientRun run =
      write_gradients(job, samples_with_targets({0, 0}), scratch_tensors(job.source.spec));
  EXPECT_EQ(run.loss, 0);
  EXPECT_EQ(run.gradient_norm, 0);
}

TEST_F(SplitModel, TakesTargetsOnEveryEdgeOfAPrimeVocabulary) {
  Sample sample{.document_lengths = {101}};
  for (TokenId token = 0; token < 101; ++token) {
    sample.tokens.push_back(100 - token);
    sample.targets.push_back(token);
  }
  expect_equal_to_one_rank(
      {sample}, {job_for({.tensor = 2}), job_for({.tensor = 3}), job_for({.tensor = 4})});
}

TEST_F(SplitModel, TakesTwoAllReducesABlockInEachDirection) {
  const auto all_reduces = [&](int layers, bool backward) {
    const Job job =
        job_for({.tensor = 2}, 1, "llama", fmt::format(R"(, "num_hidden_layers": {})", layers));
    return std::stoi(on_ranks(2, [&](const RankSeat& seat) {
      struct OneSample : Dataset {
        int64_t size() const override { return 1; }
        Sample sample(int64_t) const override { return samples_with_targets({19})[0]; }
      };
      Engine engine(job, seat);
      if (backward) {
        engine.compute_gradients(engine.prepare(samples_with_targets({19})));
      } else {
        engine.evaluate(OneSample());
      }
      engine.generation().leave();
      return std::to_string(engine.generation().traffic().at("tensor.all_reduce").calls);
    })[0]);
  };
  // Besides the blocks: the embedding forward, and the head backward.
  for (const int layers : {1, 5}) {
    EXPECT_EQ(all_reduces(layers, false), 2 * layers + 1);
    EXPECT_EQ(all_reduces(layers, true), 4 * layers + 2);
  }
}

TEST_F(SplitModel, StartsFromTheSameBitsOnEveryLayout) {
  const auto initial_values = [&](Mesh mesh) {
    const Job job = job_for(mesh, 1, "gpt2");
    TensorFiles files = scratch_tensors(job.source.spec);
    on_ranks(mesh.ranks(), [&](const RankSeat& seat) {
      Parameters(job.source, shard_of(job.source.spec, job.layout, seat.rank), 7, at::kFloat)
          .save_values(files);
      return std::string();
    });
    return files;
  };
  EXPECT_EQ(worst_error(initial_values({.tensor = 4, .pipeline = 2}), initial_values({})), 0);
}

// A line for each step and each cell that several ranks hold: its name, and a hash of its bits.
std::string train_and_hash_copies(const Job& job, const RankSeat& seat, const std::string& name) {
  Engine engine(job, seat);
  Optimizer optimizer({.name = name, .clip = 0.1}, job.source.spec, engine.device().kernels());
  std::string lines;
  for (int step = 0; step < 3; ++step) {
    const auto totals =
        engine.compute_gradients(engine.prepare(samples_with_targets({19, 3, 8, 12}, step)));
    optimizer.update(engine.parameters().weights(), totals.gradient_norm, 0.01);
    for (const Cell& cell : engine.parameters().shard().cells) {
      const at::Tensor values = engine.parameters().values(cell).contiguous();
      const std::string_view bits(static_cast<const char*>(values.data_ptr()), values.nbytes());
      if (cell.holders.size() == 1) continue;
      lines += fmt::format("{}@{},{}#{} {}\n", job.source.spec.tensors[cell.tensor].name,
                           cell.box.rows.begin, cell.box.columns.begin, step,
                           std::hash<std::string_view>()(bits));
    }
  }
  engine.generation().leave();
  return lines;
}

TEST_F(SplitModel, KeepsEveryCopyBitEqualAfterEveryStep) {
  for (const auto& [mesh, optimizer] :
       {std::pair{Mesh{2, 1, 2}, "adamw"}, {Mesh{2, 3, 1}, "adamw"}, {Mesh{4, 1, 2}, "sgd"}}) {
    const Job job = job_for(mesh);
    const std::string name = optimizer;
    std::map<std::string, std::vector<size_t>> hashes;
    for (const std::string& report : on_ranks(mesh.ranks(), [&](const RankSeat& seat) {
           return train_and_hash_copies(job, seat, name);
         })) {
      std::istringstream lines(report);
      for (std::string cell; lines >> cell;) lines >> hashes[cell].emplace_back();
    }
    EXPECT_GT(hashes["model.embed_tokens.weight@0,0#2"].size(), 1U);
    EXPECT_GT(hashes["model.layers.0.self_attn.q_norm.weight@0,0#2"].size(), 1U);
    for (const auto& [cell, copies] : hashes) EXPECT_THAT(copies, testing::Each(copies[0])) << cell;
  }
}

TEST_F(SplitModel, HalvesTheBytesOfActivationsInBf16ButNotOfGradients) {
  Job job = job_for({.tensor = 2, .pipeline = 2});
  const auto traffic = [&] {
    return write_gradients(job, samples_with_targets({19, 4}), scratch_tensors(job.source.spec))
        .traffic;
  };
  const auto wide = traffic();
  job.precision = Precision::bf16;
  const auto narrow = traffic();
  EXPECT_EQ(2 * narrow.at("tensor.all_reduce").second, wide.at("tensor.all_reduce").second);
  EXPECT_EQ(2 * narrow.at("pipeline.send").second, wide.at("pipeline.send").second);
  EXPECT_EQ(narrow.at("holders.all_reduce"), wide.at("holders.all_reduce"));
}

TEST_F(SplitModel, NeverWaitsForTheGpuInsideAStep) {
  const GpuSurvey gpus = survey_gpus();
  if (gpus.count == 0) GTEST_SKIP() << "needs a GPU";
  for (const char* family : {"qwen3", "gpt2"}) {
    Job job = job_for({.tensor = std::min(gpus.count, 2)}, 1, family);
    job.gpus = gpus;
    job.precision = Precision::bf16;
    job.strict_transport = false;
    EXPECT_NO_THROW(run_job(job, [&](Engine& engine) {
      Optimizer optimizer({}, job.source.spec, engine.device().kernels());
      for (int step = 0; step < 3; ++step) {
        forbid_waiting_for_gpu(step > 0);  // The first step also connects the groups.
        const auto totals =
            engine.compute_gradients(engine.prepare(samples_with_targets({19, 0, 4})));
        optimizer.update(engine.parameters().weights(), totals.gradient_norm, 0.01);
      }
      forbid_waiting_for_gpu(false);
      return std::string();
    }));
  }
}

TEST(ChooseGpus, TakesThemWhenThereAreAnyAndRefusesWhatCannotBeMet) {
  const GpuSurvey two{2, 9, "NVIDIA H100 80GB HBM3"};
  EXPECT_EQ(choose_gpus({"auto", 2}, two, true).count, 2);
  EXPECT_EQ(choose_gpus({"cpu", 8}, two, true).count, 0);
  EXPECT_EQ(choose_gpus({"auto", 8}, {}, false).count, 0);
  EXPECT_EQ(choose_gpus({"cuda", 8, true}, two, true).count, 2);
  EXPECT_THAT([&] { choose_gpus({"auto", 3}, two, true); },
              refused_with("needs 3 GPUs", "has 2", "--share-gpus"));
  EXPECT_THAT([] { choose_gpus({"cuda"}, {}, false); }, refused_with("./dev build cuda"));
  EXPECT_THAT([] { choose_gpus({"cuda"}, {}, true); }, refused_with("no GPU is visible"));
  EXPECT_THAT([] { choose_gpus({"cuda"}, {1, 7, "Tesla V100"}, true); }, refused_with("older"));
  EXPECT_EQ(peak_bf16_tflops(two.name), 989);
  EXPECT_EQ(peak_bf16_tflops("NVIDIA RTX A1000"), std::nullopt);
}

TEST(LearningRate, RisesAndThenDecays) {
  const LearningRate cosine{.decay = "cosine", .peak = 1, .least = 0.2, .warmup = 2};
  EXPECT_DOUBLE_EQ(cosine.at(1, 6), 0.5);
  EXPECT_DOUBLE_EQ(cosine.at(3, 6), 1);
  EXPECT_DOUBLE_EQ(cosine.at(5, 6), 0.6);
  EXPECT_DOUBLE_EQ((LearningRate{.decay = "linear", .peak = 1}.at(4, 4)), 0.25);
  EXPECT_DOUBLE_EQ((LearningRate{.peak = 3}.at(4, 4)), 3);
}

}  // namespace
}  // namespace shardwright
