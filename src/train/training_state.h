#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/pieces.h"
#include "runtime/engine.h"
#include "train/optimizer.h"
#include "train/progress.h"

namespace shardwright {

/// All of a rank that lasts from step to step: weights, the optimizer's state, and how far they
/// have come. Only `apply` advances it, so a step that is cut short leaves no trace.
class TrainingState {
 public:
  /// It holds nothing until it is loaded.
  TrainingState(const Job& job, const OptimizerSettings& settings, Engine& engine)
      : job_(job), engine_(engine), optimizer_(settings, job.source.spec, engine) {}

  const Job& job() const { return job_; }
  Engine& engine() const { return engine_; }
  /// Nothing while the tensors are not all of one step.
  std::optional<Progress>& progress() { return progress_; }

  /// A cell's weights, and then what the optimizer keeps of it.
  Tensors tensors_of(const Cell& cell) const;
  /// A name for each of those.
  std::vector<std::string> roles() const;

  /// Starts the next step's gradients, and the sums that decide it.
  at::Tensor begin_step(std::span<const Batch> batches);
  /// Waits for those. If any rank gets this far, every rank has its whole gradient.
  Verdict await_verdict(const at::Tensor& sums, StepRecord record);
  bool has_begun_step() const { return has_begun_step_; }
  void apply(const Verdict& verdict);

  void load_initial();
  /// Reads only the pieces that this rank's cells touch. Throws DamagedCheckpoint.
  void load(CheckpointReader& checkpoint);
  /// Declares the tensors to be those of `progress`, and drops any step that has begun.
  void settle(Progress progress);

 private:
  const Job& job_;
  Engine& engine_;
  Optimizer optimizer_;
  std::optional<Progress> progress_;
  bool has_begun_step_ = false;
};

/// A cell's tensor, turned the way that a checkpoint stores it.
at::Tensor as_stored(const TensorSpec& tensor, const at::Tensor& matrix);
/// The part of `matrix`, which holds `whole`, that holds `part`.
at::Tensor part_of(const at::Tensor& matrix, const Box& whole, const Box& part);

}  // namespace shardwright
