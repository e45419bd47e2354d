#pragma once

#include <filesystem>

#include "planner/choices.h"
#include "planner/estimate.h"

namespace shardwright {

/// A training run, as a row of a file describes it.
struct MeasuredRun {
  std::string id;
  std::string group;
  std::string model;
  std::string origin;
  Problem problem;
  Fixed fixed;
  std::optional<double> measured_seconds;
  std::optional<double> measured_bytes;

  /// A run below 10% MFU most often had a fault. Its time is not fitted.
  bool is_sound() const {
    return measured_seconds && utilisation(problem, *measured_seconds) >= 0.1;
  }
};

/// `configs` is where the `config` column's files are. Throws InputError, with the line.
std::vector<MeasuredRun> read_runs(const std::filesystem::path& file,
                                   const std::filesystem::path& configs, const Profiles& profiles);

/// What the row leaves open is taken to have been chosen well.
Estimate predict(const MeasuredRun& run, Simulations& simulations);

/// Relative errors of step time.
struct GroupScore {
  std::string group;
  int64_t runs = 0;
  double mean = 0;
  double worst = 0;
  std::optional<double> median_of_sound;
};

struct Score {
  std::vector<GroupScore> groups;
  std::optional<double> median_of_groups;  ///< Of their means.
  std::optional<double> median_memory_error;
  /// Among runs that differ only in layout: how much slower the one that we rank first was than
  /// the fastest.
  std::optional<double> median_regret;
  std::optional<double> worst_regret;
};

Score score(std::span<const MeasuredRun> runs, std::span<const Estimate> predictions);

}  // namespace shardwright
