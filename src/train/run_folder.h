#pragma once

#include <filesystem>
#include <string>

#include "checkpoint/checkpoint_folder.h"
#include "launch/launch.h"
#include "train/plan.h"
#include "train/progress.h"

// What the launcher does to a training run's --out.
namespace shardwright {

/// Throws InputError if the run would replace a model or checkpoints that it was not asked to.
void refuse_earlier_work(const std::filesystem::path& out, const TrainingPlan& plan);

/// Throws InputError if the run cannot go on from the newest checkpoint, and warns of each setting
/// that has changed since.
void check_resumption(const Job& job, const TrainingPlan& plan, const Facts& settings);

std::filesystem::path metrics_file(const TrainingPlan& plan);
/// Each generation has its own, which ranks that were given up for lost cannot spoil.
std::filesystem::path staging_folder(const TrainingPlan& plan, const Roster& roster);

/// What a rank returns.
struct RankOutcome {
  TrainingSummary summary;
  std::string staging;  ///< Where the new model is. Empty if the run stopped short.

  auto fields() { return std::tie(summary, staging); }
};

Duties folder_duties(const Job& job, const TrainingPlan& plan);

/// How to go on after a run has stopped short.
std::string advice_on_resuming(const TrainingPlan& plan);

}  // namespace shardwright
