#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "train/settings.h"
#include "train/step_log.h"

namespace shardwright {

struct SavingTimes {
  double writing = 0;  ///< In the background.
  double stalled = 0;  ///< For which training stood still.
};

/// Of a whole run, however often it was resumed.
struct TrainingSummary {
  Position reached;
  int64_t tokens = 0;
  double seconds = 0;  ///< In steps alone.
  TimeSplit split;     ///< Of `seconds`.
  double loss = 0;     ///< Of the last step.
  std::optional<double> first_validation_loss;
  std::optional<double> last_validation_loss;

  // Since the last start, on the rank where each was largest.
  int64_t peak_memory_bytes = 0;
  SavingTimes saving;
  int stop_signal = 0;  ///< Set if the run stopped short.

  void add(const StepRecord& record);
  /// As a checkpoint holds it, besides the position.
  std::map<std::string, double> totals() const;
  static TrainingSummary from_totals(Position reached, std::map<std::string, double> totals);
};

/// What the ranks agree on in a step. With it, each can update its weights alone.
struct Verdict {
  StepRecord record;
  ExpertLoad experts;
  std::vector<double> trust_ratios;

  auto fields() { return std::tie(record, experts, trust_ratios); }
};

/// How far a rank's state has come. The last step is kept apart, so that after a loss another rank
/// can still apply it, log it, or save it.
struct Progress {
  TrainingSummary earlier;
  Verdict last;  ///< Its step is 0 if there has been none since the state was loaded.

  bool has_last() const { return last.record.step > 0; }
  TrainingSummary summary() const;

  auto fields() { return std::tie(earlier, last); }
};

}  // namespace shardwright
