#pragma once

#include <optional>
#include <vector>

#include "train/background_save.h"
#include "train/plan.h"
#include "train/run_folder.h"
#include "train/stragglers.h"

namespace shardwright {

/// One rank's step loop. It outlasts generations: after a loss, `run` is simply called again.
class Trainer {
 public:
  Trainer(const Job& job, const TrainingPlan& plan, const SaveSettings& saving, Engine& engine);

  RankOutcome run();

 private:
  struct PreparedStep {
    StepRecord record;
    std::vector<Batch> batches;
    std::vector<double> tokens_by_replica;
    uint64_t checksum = 0;
  };

  void resume();
  PreparedStep prepare(int64_t step) const;
  void take_step();
  void compare_notes(const PreparedStep& step, const std::vector<Span>& spans, double seconds);
  void conclude_step();
  std::optional<double> validate();
  void finish_saving();
  std::string write_model();

  Generation& generation() { return engine_.generation(); }
  Progress& progress() { return *state_.progress(); }
  int64_t steps_taken() { return progress().summary().reached.steps; }

  const Job& job_;
  const TrainingPlan& plan_;
  const SaveSettings& saving_;
  Engine& engine_;
  TrainingState state_;
  std::optional<Course> course_;
  PreparedStep next_;
  std::optional<BackgroundSave> save_;
  SavingTimes saving_times_;
  int stop_signal_ = 0;  // Once all ranks know of it.
  int64_t last_traced_step_ = 0;

  // Rank 0's.
  std::optional<StepLog> log_;
  std::vector<double> work_for_a_token_;
  StragglerWatch stragglers_;
};

}  // namespace shardwright
