// What runs behind what: in the Itinerary, and in real ranks.
#include <sys/time.h>

#include <csignal>
#include <ctime>
#include <set>

#include "base/wire.h"
#include "runtime/run_job.h"
#include "support/nccl_like_backend.h"
#include "support/ranks.h"
#include "train/optimizer.h"
#include "train/split_model.h"

namespace shardwright {
namespace {

class Overlap : public SplitModel {
 protected:
  Itinerary itinerary_for(const Strategy& strategy, int microbatches) {
    const Job job = job_for(strategy, 1, strategy.mesh.experts > 1 ? "mixtral" : "qwen3",
                            R"(, "num_hidden_layers": 8)");
    units = make_units(job.source.spec);
    return make_itinerary(job.source.spec, units, job.layout,
                          job.layout.pipeline.training_program(microbatches), 0);
  }

  std::vector<Unit> units;
};

template <typename Kind>
bool is(const Step& step) {
  return std::holds_alternative<Kind>(step);
}

// Expects the other half of a pair to run next after each such exchange, and counts them.
int count_hidden(const Itinerary& steps, std::span<const Unit> units, Exchange exchange) {
  int hidden = 0;
  for (auto step = steps.begin(); step != steps.end(); ++step) {
    if (!is<step::Begin>(*step) ||
        !std::holds_alternative<Pair>(std::get<step::Begin>(*step).action))
      continue;
    std::vector<step::RunPhase> runs;
    for (; !is<step::End>(*step); ++step) {
      if (is<step::RunPhase>(*step)) runs.push_back(std::get<step::RunPhase>(*step));
    }
    for (auto run = runs.begin(); run != runs.end(); ++run) {
      const auto is_other_half = [&](const auto& later) { return later.compute != run->compute; };
      if (exchange_after(units, *run) != exchange || std::none_of(run, runs.end(), is_other_half))
        continue;
      EXPECT_TRUE(is_other_half(run[1]));
      ++hidden;
    }
  }
  return hidden;
}

TEST_F(Overlap, RunsOneHalfOfAPairDuringTheOthersExchange) {
  const Itinerary steps =
      itinerary_for({.mesh = {.tensor = 2, .pipeline = 2}, .schedule = "dualpipe"}, 8);
  EXPECT_GT(count_hidden(steps, units, Exchange::sum), 50);
}

TEST_F(Overlap, RunsOneHalfOfAPairDuringTheOthersDispatchAndCombine) {
  const Itinerary steps =
      itinerary_for({.mesh = {.data = 2, .pipeline = 2, .experts = 2}, .schedule = "dualpipe"}, 8);
  EXPECT_GT(count_hidden(steps, units, Exchange::dispatch), 25);
  EXPECT_GT(count_hidden(steps, units, Exchange::combine), 25);
}

TEST_F(Overlap, GathersTheNextUnitBeforeThisOneRunsAndHoldsNoMore) {
  std::multiset<int> claimed;
  int phases = 0;
  for (const Step& step : itinerary_for({.mesh = {.data = 2}, .zero = 3}, 1)) {
    if (const auto* gather = std::get_if<step::Gather>(&step)) claimed.insert(gather->unit);
    if (const auto* release = std::get_if<step::Release>(&step))
      claimed.erase(claimed.find(release->unit));
    const auto* run = std::get_if<step::RunPhase>(&step);
    if (run == nullptr || run->unit < 2 || run->unit + 1 == std::ssize(units)) continue;
    const int next = run->compute.pass == Pass::forward ? run->unit + 1 : run->unit - 1;
    EXPECT_THAT(claimed, testing::UnorderedElementsAre(run->unit, next));
    ++phases;
  }
  EXPECT_EQ(phases, 15 * 3 * 2);
  EXPECT_THAT(claimed, testing::IsEmpty());
}

TEST_F(Overlap, SumsBucketsDuringTheLastBackward) {
  const Itinerary steps = itinerary_for({.mesh = {.data = 2}, .bucket_size = 20000}, 3);
  int last_microbatch = -1;
  int early_sums = 0;
  for (auto step = steps.begin(); step != steps.end(); ++step) {
    if (const auto* run = std::get_if<step::RunPhase>(&*step))
      last_microbatch = run->compute.microbatch;
    if (!is<step::Sum>(*step)) continue;
    EXPECT_EQ(last_microbatch, 2);
    early_sums += std::any_of(step, steps.end(), is<step::RunPhase>) ? 1 : 0;
  }
  EXPECT_EQ(early_sums, 3);  // Of the model's 88,000 parameters.
}

// Counts matrix products, which is what a weight gradient costs.
class CountingKernels : public Kernels {
 public:
  void multiply(const Tensor& out, Result result, const Tensor& left,
                const Tensor& right) const override {
    ++products;
    Kernels::multiply(out, result, left, right);
  }
  mutable int products = 0;
};

TEST_F(Overlap, LeavesEveryWeightGradientOfASplitBackwardToItsOwnAction) {
  for (const Recompute recompute : {Recompute::none, Recompute::full}) {
    const Job job = job_for({.schedule = "zb-h1", .recompute = recompute});
    const auto products_until_weights = [&](bool with_weights) {
      return from_bytes<int>(run_job(job, [&](Engine& engine) {
        const std::vector<Unit> all = make_units(job.source.spec);
        const Program program = job.layout.pipeline.training_program(1);
        Itinerary steps = make_itinerary(job.source.spec, all, job.layout, program, 0);
        if (!with_weights) std::erase_if(steps, is<step::AddWeightGradients>);
        const CountingKernels kernels;
        Parameters& parameters = engine.parameters();
        const Executor executor{job.source.spec,
                                job.layout,
                                all,
                                kernels,
                                kernels,
                                at::kFloat,
                                parameters,
                                {engine.generation(), job.layout, parameters.shard()},
                                engine.timeline()};
        executor.run(program, steps, engine.prepare(samples_with_targets({19})));
        for (const auto& [id, buffer] : parameters.shard().buffers) {
          if (!job.source.spec.is_matrix(id)) continue;
          if (parameters.gradient(id).any().item<bool>() != with_weights)
            throw Failure("weight {}", id);
        }
        return to_bytes(kernels.products);
      })[0]);
    };
    // Four matrices in each of three layers, and the head.
    EXPECT_EQ(products_until_weights(true) - products_until_weights(false), 13);
  }
}

// While it exists, this rank stalls for a moment at intervals that differ from the other ranks'.
class Stalls {
 public:
  explicit Stalls(int rank) {
    std::signal(SIGALRM, [](int /*signal*/) {
      const timespec pause{.tv_nsec = 1'500'000};
      nanosleep(&pause, nullptr);  // NOLINT(bugprone-signal-handler): POSIX allows it.
    });
    set_timer(2300 + 700 * rank);
  }
  Stalls(const Stalls&) = delete;
  Stalls& operator=(const Stalls&) = delete;
  ~Stalls() { set_timer(0); }

 private:
  static void set_timer(int microseconds) {
    const itimerval timer{{0, microseconds}, {0, microseconds}};
    setitimer(ITIMER_REAL, &timer, nullptr);
  }
};

// The strict transport finishes each operation before it starts the next, so nothing overlaps.
TEST_F(Overlap, ChangesNoBitUnderInjectedDelaysOnEitherTransport) {
  for (const Strategy& strategy : std::vector<Strategy>{
           {.mesh = {2, 2, 2}, .schedule = "dualpipe", .sequence_parallel = true, .zero = 3},
           {.mesh = {2, 2, 2}, .schedule = "zb-v", .zero = 2, .bucket_size = 1},
           {.mesh = {1, 3, 2}, .zero = 1, .zero_group = 2, .bucket_size = 1},
           {.mesh = {.pipeline = 2, .context = 3, .experts = 3}, .schedule = "dualpipe"}}) {
    // Wide enough that messages are too large to be sent eagerly.
    const Job job = job_for(strategy, 1, strategy.mesh.experts > 1 ? "mixtral" : "qwen3",
                            R"(, "hidden_size": 302, "intermediate_size": 499)");
    const auto train = [&](const Connection& connection) {
      TensorFiles values = scratch_tensors(job.source.spec);
      on_ranks(strategy.mesh.ranks(), [&](const RankSeat& seat) {
        Engine engine(job, seat, {connection});
        std::optional<Stalls> stalls;
        if (!connection.strict) stalls.emplace(seat.rank);
        Optimizer optimizer({}, job.source.spec, engine);
        for (int step = 0; step < 2; ++step) {
          const auto samples = samples_with_targets({19, 3, 8, 12, 19, 0, 5, 19}, step);
          optimizer.update(engine.compute_gradients(engine.prepare(samples)).gradient_norm, 0.01);
        }
        stalls.reset();
        engine.parameters().save_values(values);
        engine.generation().leave();
        return std::string();
      });
      return values;
    };
    const TensorFiles serial = train({.strict = true});
    EXPECT_EQ(worst_error(train({}), serial), 0) << strategy.schedule;
    EXPECT_EQ(worst_error(train({make_nccl_like_transport}), serial), 0) << strategy.schedule;
  }
}

}  // namespace
}  // namespace shardwright
