#include "runtime/engine.h"

#include <ATen/ops/ones.h>

#include <sstream>

#include "gpu/gpu.h"
#include "layers/dropout.h"
#include "runtime/run_job.h"
#include "support/ranks.h"
#include "train/optimizer.h"
#include "train/split_model.h"

namespace shardwright {
namespace {

using SplitEngine = SplitModel;

TEST_F(SplitEngine, WeighsEveryTargetAlikeHoweverUnequalTheMicrobatches) {
  expect_equal_to_one_rank(samples_with_targets({19, 1, 0, 2, 17, 0, 0}),
                           {job_for({}, 1), job_for({}, 3), job_for({{.data = 3}}, 2),
                            job_for({{.tensor = 2, .data = 2, .pipeline = 2}})});
}

TEST_F(SplitEngine, CopesWithReplicasThatHaveNoSample) {
  expect_equal_to_one_rank(samples_with_targets({5, 9}), {job_for({{.data = 3, .pipeline = 2}})});
}

TEST_F(SplitEngine, GivesZeroForABatchWithNoTargets) {
  const Job job = job_for({{.tensor = 2, .pipeline = 2}});
  const GradientRun run =
      write_gradients(job, samples_with_targets({0, 0}), scratch_tensors(job.source.spec));
  EXPECT_EQ(run.loss, 0);
  EXPECT_EQ(run.gradient_norm, 0);
}

TEST_F(SplitEngine, TakesTargetsOnEveryEdgeOfAPrimeVocabulary) {
  Sample sample{.document_lengths = {101}};
  for (TokenId token = 0; token < 101; ++token) {
    sample.tokens.push_back(100 - token);
    sample.targets.push_back(token);
  }
  expect_equal_to_one_rank(
      {sample}, {job_for({{.tensor = 2}}), job_for({{.tensor = 3}}), job_for({{.tensor = 4}})});
}

TEST_F(SplitEngine, TakesTwoAllReducesABlockInEachDirection) {
  const auto all_reduces = [&](int layers, bool backward) {
    const Job job =
        job_for({{.tensor = 2}}, 1, "llama", fmt::format(R"(, "num_hidden_layers": {})", layers));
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

TEST_F(SplitEngine, StartsFromTheSameBitsOnEveryLayout) {
  const auto initial_values = [&](Mesh mesh) {
    const Job job = job_for({mesh}, 1, "gpt2");
    TensorFiles files = scratch_tensors(job.source.spec);
    on_ranks(mesh.ranks(), [&](const RankSeat& seat) {
      const ModelSpec& model = job.source.spec;
      Parameters parameters(model, shard_of(model, job.layout, seat.rank), at::kFloat);
      parameters.load(job.source, 7);
      parameters.save_values(files);
      return std::string();
    });
    return files;
  };
  EXPECT_EQ(worst_error(initial_values({.tensor = 4, .pipeline = 2}), initial_values({})), 0);
}

// A line for each step and each cell that several ranks hold: its name, and a hash of its bits.
std::string train_and_hash_copies(const Job& job, const RankSeat& seat, const std::string& name) {
  Engine engine(job, seat);
  Optimizer optimizer({.name = name, .clip = 0.1}, job.source.spec, engine);
  std::string lines;
  for (int step = 0; step < 3; ++step) {
    const auto totals =
        engine.compute_gradients(engine.prepare(samples_with_targets({19, 3, 8, 12}, step)));
    optimizer.update(totals.gradient_norm, 0.01);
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

TEST_F(SplitEngine, KeepsEveryCopyBitEqualAfterEveryStep) {
  for (const auto& [strategy, optimizer] : std::vector<std::pair<Strategy, std::string>>{
           {{{2, 1, 2}}, "adamw"},
           {{{2, 3, 1}}, "adamw"},
           {{{4, 1, 2}}, "sgd"},
           {{.mesh = {2, 2, 2}, .schedule = "dualpipe", .sequence_parallel = true, .zero = 3},
            "lamb"},
           {{.mesh = {1, 3, 2}, .schedule = "zb-h1", .zero = 2, .zero_group = 2}, "adamw"}}) {
    const Job job = job_for(strategy);
    const Mesh& mesh = strategy.mesh;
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

TEST_F(SplitEngine, SendsOneTensorRanksShareBetweenStages) {
  for (const int ranks : {2, 3, 4}) {
    const auto bytes = [&](const Strategy& strategy) {
      const Job job = job_for(strategy, 12);
      return write_gradients(job, samples_with_targets(std::vector(12, 5)),
                             scratch_tensors(job.source.spec))
          .traffic.at("pipeline.send")
          .second;
    };
    const Mesh mesh{.tensor = ranks, .pipeline = 2};
    constexpr int64_t kWhole = 12 * kSampleLength * 34 * 4;
    EXPECT_EQ(bytes({.mesh = mesh, .scatter_gather = false}), kWhole);
    EXPECT_EQ(bytes({.mesh = mesh}), kWhole / ranks);
    EXPECT_EQ(bytes({.mesh = mesh, .sequence_parallel = true}), kWhole / ranks);
  }
}

TEST_F(SplitEngine, DropsTheRightShareIndependentlyAndTheSameInBackward) {
  constexpr double kRate = 0.3;
  Job job = job_for({}, 40);
  job.dropout = kRate;
  on_ranks(1, [&](const RankSeat& seat) {
    Engine engine(job, seat);
    const auto kept = [&](int64_t step, WeightId source) {
      const auto batches = engine.prepare(samples_with_targets(std::vector(40, 1)), step);
      const Context context{job.source.spec,
                            job.layout,
                            batches[0],
                            engine.device().kernels(),
                            engine.device().products(),
                            engine.parameters().weights(),
                            {engine.generation(), job.layout.mesh}};
      const at::Tensor ones = at::ones({batches[0].size(), 500});
      Graph graph;
      const at::Tensor output = graph.forward(
          [&](const Tensors& in) { return Tensors{dropout(context, in[0], source)}; }, {ones})[0];
      EXPECT_TRUE(graph.backward({ones})[0].equal(output));
      EXPECT_FLOAT_EQ(output.max().item<float>(), 1 / (1 - kRate));
      return output.ne(0).to(at::kDouble);
    };
    const at::Tensor mask = kept(1, 0);
    EXPECT_NEAR(mask.mean().item<double>(), 1 - kRate, 0.004);
    EXPECT_TRUE(mask.equal(kept(1, 0)));
    // Another step, place, token, sample and channel.
    for (const at::Tensor& other :
         {kept(2, 0), kept(1, 1), mask.roll(1, 0), mask.roll(kSampleLength, 0), mask.roll(1, 1)}) {
      EXPECT_NEAR(mask.mul(other).mean().item<double>(), (1 - kRate) * (1 - kRate), 0.004);
    }
    return std::string();
  });
}

TEST_F(SplitEngine, HalvesTheBytesOfActivationsInBf16ButNotOfGradients) {
  Job job = job_for({{.tensor = 2, .pipeline = 2}});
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

TEST_F(SplitEngine, NeverWaitsForTheGpuInsideAStep) {
  const GpuSurvey gpus = survey_gpus();
  if (gpus.count == 0) GTEST_SKIP() << "needs a GPU";
  for (const char* family : {"qwen3", "gpt2"}) {
    const auto axis = [&](int least_gpus) { return gpus.count >= least_gpus ? 2 : 1; };
    Job job = job_for({.mesh = {axis(2), axis(4), axis(8)},
                       .schedule = "zb-v",
                       .sequence_parallel = true,
                       .zero = 3,
                       .recompute = Recompute::selective},
                      1, family);
    job.gpus = gpus;
    job.precision = Precision::bf16;
    job.dropout = 0.1;
    job.strict_transport = false;
    EXPECT_NO_THROW(run_job(job, [&](Engine& engine) {
      Optimizer optimizer({.name = job.source.spec.family == "gpt2" ? "lamb" : "adamw"},
                          job.source.spec, engine);
      engine.timeline().start();
      for (int step = 0; step < 3; ++step) {
        forbid_waiting_for_gpu(step > 0);  // The first step also connects the groups.
        const auto totals =
            engine.compute_gradients(engine.prepare(samples_with_targets({19, 0, 4})));
        optimizer.update(totals.gradient_norm, 0.01);
      }
      forbid_waiting_for_gpu(false);
      const Span first = engine.timeline().finish().at(0);
      if (first.end < first.start || first.end > steady_seconds()) throw Failure("wrong times");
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

TEST(RequireFp8, NamesAGpuThatLacksIt) {
  EXPECT_NO_THROW(require_fp8({}));
  EXPECT_NO_THROW(require_fp8({2, 8, "NVIDIA L40S"}));
  EXPECT_THAT([] { require_fp8({.count = 2, .name = "NVIDIA L40S", .without_fp8 = "NVIDIA A40"}); },
              refused_with("--precision fp8", "NVIDIA A40", "8.9", "--precision bf16"));
}

TEST(BatchSizes, RampUpInEqualStretchesAndTakeEverySampleOnce) {
  const auto sizes = [](const BatchSizes& batches) {
    std::vector<int64_t> all;
    for (int64_t step = 1, next = 0; step <= 9; ++step) {
      const Range taken = batches.samples_of(step);
      EXPECT_EQ(taken.begin, std::exchange(next, taken.end));
      EXPECT_EQ(batches.steps_for(taken.begin + 1), step);
      EXPECT_EQ(batches.steps_for(taken.end), step);
      all.push_back(taken.size());
    }
    return all;
  };
  EXPECT_THAT(sizes(BatchSizes(8, {2, 2, 24})), testing::ElementsAre(2, 2, 2, 2, 4, 4, 6, 6, 8));
  EXPECT_THAT(sizes(BatchSizes(9, {1, 3, 7})), testing::ElementsAre(1, 1, 1, 4, 9, 9, 9, 9, 9));
  EXPECT_THAT(sizes(BatchSizes(5, {})), testing::Each(5));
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
