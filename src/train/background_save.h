#pragma once

#include <atomic>
#include <future>
#include <mutex>
#include <vector>

#include "checkpoint/checkpoint_folder.h"
#include "model/output_folder.h"
#include "train/training_state.h"

namespace shardwright {

/// What all of a run's checkpoints have in common.
struct SaveSettings {
  CheckpointFolder folder;
  int64_t kept = 1;
  Facts run_settings;
  SideFiles side_files;
};

/// One rank's part in writing one checkpoint, on a thread of its own. Rank 0's also completes it.
///
/// The state changes only in the update, so on a CPU it is written from where it lies, during the
/// next forward and backward passes. Only what is still unwritten by then is ever copied.
class BackgroundSave {
 public:
  BackgroundSave(TrainingState& state, const SaveSettings& settings);

  /// Call it before the state changes.
  void let_go_of_state();
  bool is_done() const;
  /// Waits, and throws what went wrong. Destroying it also waits, but no longer than the generation
  /// lasts.
  SavingTimes finish();

 private:
  void choose_pieces(const TrainingState& state);
  void write();
  ShardListing write_shard();
  void complete();

  const SaveSettings& settings_;
  Rendezvous rendezvous_;
  Manifest manifest_;
  std::filesystem::path draft_;
  std::vector<Piece> pieces_;

  std::mutex mutex_;
  Tensors unwritten_;  // For each piece, one for each role.
  bool holds_state_ = true;

  double started_ = steady_seconds();
  double ended_ = 0;
  std::atomic<double> stalled_ = 0;
  std::future<void> writer_;
};

}  // namespace shardwright
