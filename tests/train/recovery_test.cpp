// Ranks are lost at chosen points of a step, and the run must end on the same bits.

#include <csignal>

#include "comm/generation.h"
#include "support/nccl_like_backend.h"
#include "train/split_model.h"
#include "train/stragglers.h"
#include "train/train.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

using MakeTransport = decltype(Connection::make_transport);
/// Told of each operation of a generation, by its number, once that is over.
using Watcher = std::function<void(const RankSeat&, int operation)>;

class WatchedTransport : public Transport {
 public:
  WatchedTransport(std::unique_ptr<Transport> inner, std::function<void()> after_each)
      : inner_(std::move(inner)), after_each_(std::move(after_each)) {}

  std::unique_ptr<Communicator> make_group(const std::string& name,
                                           const std::vector<int>& members) override {
    return std::make_unique<Group>(make_strict(inner_->make_group(name, members)), after_each_);
  }
  void progress() override { inner_->progress(); }
  std::string describe_link(int rank) override { return inner_->describe_link(rank); }

 private:
  struct Group : Communicator {
    Group(std::unique_ptr<Communicator> blocking, std::function<void()> then)
        : Communicator(blocking->index(), blocking->size()),
          inner(std::move(blocking)),
          after_each(std::move(then)) {}
    Handle start(Collective collective) override { return seen(inner->run(std::move(collective))); }
    Handle start(std::vector<Message> batch) override {
      return seen(inner->post(std::move(batch)));
    }
    Handle seen(Handle handle) const {
      after_each();
      return handle;
    }

    std::unique_ptr<Communicator> inner;
    std::function<void()> after_each;
  };

  std::unique_ptr<Transport> inner_;
  std::function<void()> after_each_;
};

struct Samples : Dataset {
  int64_t size() const override { return 7; }
  Sample sample(int64_t index) const override { return samples_with_targets({11}, index).front(); }
};

class Recovery : public SplitModel, public testing::WithParamInterface<MakeTransport> {
 protected:
  /// Returns the model's bytes, after checking that each step was logged once.
  std::string train_under(const Strategy& strategy, const Watcher& watch, int64_t save_every = 0) {
    Job job = job_for(strategy, 2, strategy.mesh.experts > 1 ? "mixtral" : "qwen3",
                      R"(, "num_hidden_layers": 1)");
    job.sequence_length = kSampleLength;
    job.launch.spares = 100;
    const TrainingPlan plan{.data = {std::make_shared<Samples>()},
                            .steps = 8,
                            .global_batch = 4,
                            .optimizer = {.name = "lamb"},
                            .learning_rate = {.peak = 0.01},
                            .out = folder.path() / "out",
                            .overwrite = true,
                            .save_every = save_every};
    const Connection connection{.make_transport = [&](const RankSeat& seat) {
      const auto count = std::make_shared<int>(0);
      return std::make_unique<WatchedTransport>(GetParam()(seat), [=] { watch(seat, ++*count); });
    }};
    EXPECT_EQ(train(job, plan, &connection).tokens, 8 * 4 * kSampleLength);
    EXPECT_EQ(std::ranges::count(read_file(plan.out / "metrics.jsonl"), '\n'), 8);
    return read_file(plan.out / "model.safetensors");
  }

  std::string undisturbed(const Strategy& strategy) {
    return train_under(strategy, [](const RankSeat&, int) {});
  }

  void die(const RankSeat& seat) const {
    folder.write(fmt::format("lost-{}-{}", seat.rank, seat.roster.generation), "");
    raise(SIGKILL);
  }
  bool was_lost(int rank, int generation) const {
    return fs::exists(folder.path() / fmt::format("lost-{}-{}", rank, generation));
  }
};

// One rank dies after an operation whose result a second never sees, while the
// third goes on. At the verdict, that leaves the survivors a step apart.
TEST_P(Recovery, MendsAStepThatOnlySomeRanksTook) {
  const Strategy replicas{.mesh = {.data = 3}};
  int fatal = 0;
  const auto split_up = [&](const RankSeat& seat, int operation) {
    const int generation = seat.roster.generation;
    if (generation != 1 || operation != fatal) return;
    if (seat.rank == 1) {
      folder.write("missed", "");
      seat.rendezvous.wait_until([] { return false; });
    }
    if (seat.rank != 0) return;
    poll_until([&] { return fs::remove(folder.path() / "missed"); });
    std::this_thread::sleep_for(std::chrono::milliseconds(100));  // For rank 2 to go on.
    die(seat);
  };
  const std::string expected = undisturbed(replicas);
  for (fatal = 8; fatal < 14; ++fatal) {
    testing::internal::CaptureStderr();
    const bool same = train_under(replicas, split_up) == expected;
    const std::string log = testing::internal::GetCapturedStderr();
    EXPECT_TRUE(same) << log;
    EXPECT_THAT(log, testing::HasSubstr("with the state that the ranks hold"));
  }
}

// The second loss is of the first one's donor, while it is sending the state.
TEST_P(Recovery, SurvivesALossDuringRecovery) {
  const Strategy replicas{.mesh = {.data = 3}};
  const auto one_after_another = [&](const RankSeat& seat, int operation) {
    const std::tuple now(seat.roster.generation, seat.rank, operation);
    if (now == std::tuple(1, 2, 15) || now == std::tuple(2, 0, 5)) die(seat);
  };
  EXPECT_TRUE(train_under(replicas, one_after_another) == undisturbed(replicas));
  EXPECT_TRUE(was_lost(0, 2));
}

TEST_P(Recovery, TakesShardsFromAnotherZeroGroup) {
  const Strategy groups{.mesh = {.data = 4}, .zero = 3, .zero_group = 2};
  const auto lose_one = [&](const RankSeat& seat, int operation) {
    if (seat.roster.generation == 1 && seat.rank == 1 && operation == 70) die(seat);
  };
  testing::internal::CaptureStderr();
  const std::string weights = train_under(groups, lose_one);
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::HasSubstr("with the state that the ranks hold"));
  EXPECT_TRUE(weights == undisturbed(groups));
}

TEST_P(Recovery, TakesExpertsFromAnotherCopy) {
  const Strategy copies{.mesh = {.data = 2, .context = 2, .experts = 2}};
  const auto lose_one = [&](const RankSeat& seat, int operation) {
    if (seat.roster.generation == 1 && seat.rank == 1 && operation == 45) die(seat);
  };
  testing::internal::CaptureStderr();
  const std::string weights = train_under(copies, lose_one);
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::HasSubstr("with the state that the ranks hold"));
  EXPECT_TRUE(weights == undisturbed(copies));
}

TEST_P(Recovery, GoesBackToACheckpointIfNoReplicaIsLeft) {
  const Strategy split{.mesh = {.tensor = 2, .pipeline = 2}};
  const auto lose_two = [&](const RankSeat& seat, int /*operation*/) {
    const bool has_saved = fs::exists(folder.path() / "out/checkpoints/step-00000002");
    if (seat.roster.generation == 1 && seat.rank % 3 == 0 && has_saved) die(seat);
  };
  testing::internal::CaptureStderr();
  const std::string weights = train_under(split, lose_two, /*save_every=*/2);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("resuming from"));
  EXPECT_TRUE(weights == undisturbed(split));
}

INSTANTIATE_TEST_SUITE_P(Transports, Recovery,
                         testing::Values(make_ucx_transport, make_nccl_like_transport),
                         [](const auto& given) { return given.index == 0 ? "ucx" : "c10d"; });

TEST(StragglerWatch, NamesARankThatStaysSlowForItsWorkOnce) {
  const auto named = [](const std::vector<double>& seconds, const std::vector<double>& work,
                        int steps) {
    StragglerWatch watch;
    std::vector<int> ranks;
    for (int step = 0; step < steps; ++step) {
      for (const auto slow : watch.add(seconds, work)) ranks.push_back(slow.rank);
    }
    return ranks;
  };
  EXPECT_THAT(named({1, 2, 1}, {1, 1, 1}, 50), testing::ElementsAre(1));
  EXPECT_THAT(named({1, 1, 2, 2.1}, {1, 1, 1, 1}, 50), testing::ElementsAre(2, 3));
  EXPECT_THAT(named({1, 2, 1}, {1, 1, 1}, 5), testing::IsEmpty());
  EXPECT_THAT(named({1, 2, 1}, {1, 2, 1}, 50), testing::IsEmpty());
}

}  // namespace
}  // namespace shardwright
