#pragma once

#include <map>
#include <optional>
#include <span>

#include "comm/generation.h"
#include "data/dataset.h"
#include "runtime/device.h"
#include "runtime/executor.h"
#include "runtime/job.h"
#include "runtime/parameters.h"

namespace shardwright {

/// One rank of a split model. Every rank makes the same calls with the same arguments, and gets the
/// same answers, which are those that a single rank would give.
class Engine {
 public:
  struct Options {
    std::optional<Connection> connection;  ///< By default, what suits the device.
    bool loads_weights = true;
  };

  /// Loads this rank's share, and joins the others.
  Engine(const Job& job, const RankSeat& seat, Options options);
  Engine(const Job& job, const RankSeat& seat) : Engine(job, seat, Options()) {}

  /// Gives up the groups of a generation that has ended, and joins the next. Parameters stay.
  void join(const RankSeat& seat);

  /// This replica's microbatches of a step, on their way to the device. It does not wait for them,
  /// nor for earlier work, so the next step can be prepared while one runs. `step` seeds dropout.
  std::vector<Batch> prepare(std::span<const Sample> samples, int64_t step = 1) const;

  /// Left on the device.
  struct StepTotals {
    at::Tensor loss;  ///< The mean over all the targets of the step; zero if there are none.
    at::Tensor gradient_norm;  ///< Of that plus the balance loss.
    ExpertTally experts;
  };
  /// Leaves the gradient of the loss in the parameters, in place of any earlier one. On a
  /// GPU it only queues the work.
  StepTotals compute_gradients(std::span<const Batch> batches);

  /// Waits for fp64 values that came from other ranks, and throws GenerationEnded if a loss may
  /// have spoilt them.
  std::vector<double> read(const at::Tensor& values);
  /// The same for all that is queued.
  void await_device();

  struct Evaluation {
    double loss = 0;
    int64_t targets = 0;
  };
  Evaluation evaluate(const Dataset& dataset);

  Parameters& parameters() { return parameters_; }
  Generation& generation() { return *generation_; }
  Timeline& timeline() { return timeline_; }
  const RankDevice& device() const { return device_; }

 private:
  struct Route {
    Program program;
    Itinerary itinerary;
  };

  std::vector<Batch> my_batches(std::span<const Sample> samples, double target_weight,
                                std::optional<int64_t> training_step) const;
  /// Forward, and with a tally backward too. The results of all ranks add up to the weighted loss.
  at::Tensor run(std::span<const Batch> batches, const ExpertTally* tally);
  const Route& route(int microbatches, bool backward);
  Groups groups();

  const Job& job_;
  std::optional<Connection> connection_;
  RankDevice device_;
  Timeline timeline_;
  std::vector<Unit> units_;
  Parameters parameters_;
  std::optional<Generation> generation_;
  std::map<std::pair<int, bool>, Route> routes_;
};

}  // namespace shardwright
