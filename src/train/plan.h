#pragma once

#include <filesystem>
#include <optional>

#include "base/facts.h"
#include "data/load_dataset.h"
#include "runtime/job.h"
#include "train/settings.h"

namespace shardwright {

/// The steps of a run, from some position on.
struct Course {
  BatchSizes batches;
  int64_t samples = 0;  ///< In all. The last step may have fewer than the others.
  int64_t steps = 0;
};

struct TrainingPlan {
  DataSplit data;
  std::optional<int64_t> steps;
  int64_t epochs = 1;  ///< Unless `steps` is given.
  int64_t global_batch = 1;
  BatchSizes::Ramp ramp;
  bool shuffle = true;
  int64_t evaluate_every = 0;  ///< Besides before the first step and after the last.
  OptimizerSettings optimizer;
  LearningRate learning_rate;
  std::optional<double> peak_flops;  ///< Of all the devices together, if known; for MFU.

  std::filesystem::path out;
  bool overwrite = false;
  bool resume = false;
  int64_t save_every = 0;
  int64_t checkpoints_kept = 2;
  std::optional<std::filesystem::path> chat_template;  ///< To save in place of the model's own.
  std::optional<std::filesystem::path> trace;
  int64_t traced_steps = 20;

  /// Throws InputError if `start` is past the end.
  Course course_from(Position start) const;
};

/// All that decides a run's result.
Facts describe_settings(const Job& job, const TrainingPlan& plan);

}  // namespace shardwright
