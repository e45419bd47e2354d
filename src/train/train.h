#pragma once

#include <filesystem>
#include <optional>

#include "data/load_dataset.h"
#include "runtime/job.h"
#include "train/settings.h"
#include "train/step_log.h"

namespace shardwright {

struct TrainingPlan {
  DataSplit data;
  /// How many samples to train on, over all epochs. The last step may have fewer than the others.
  int64_t samples = 0;
  BatchSizes batches;
  bool shuffle = true;
  int64_t evaluate_every = 0;  ///< Besides before the first step and after the last.
  OptimizerSettings optimizer;
  LearningRate learning_rate;
  std::optional<double> peak_flops;  ///< Of all the devices together, if known; for MFU.

  std::filesystem::path out;
  bool overwrite = false;
  std::optional<std::filesystem::path> chat_template;  ///< To save in place of the model's own.
  std::optional<std::filesystem::path> trace;
  int64_t traced_steps = 20;

  int64_t steps() const { return batches.steps_for(samples); }
};

struct TrainingSummary {
  int64_t steps = 0;
  int64_t tokens = 0;
  double seconds = 0;             ///< In steps alone.
  TimeSplit split;                ///< Of `seconds`.
  double loss = 0;                ///< Of the last step.
  int64_t peak_memory_bytes = 0;  ///< Of the rank that needed most.
  std::optional<double> first_validation_loss;
  std::optional<double> last_validation_loss;
};

/// Starts the ranks, trains, and leaves a model folder in `plan.out`.
TrainingSummary train(const Job& job, const TrainingPlan& plan);

}  // namespace shardwright
