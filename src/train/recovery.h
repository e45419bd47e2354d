#pragma once

#include "checkpoint/checkpoint_folder.h"
#include "train/training_state.h"

namespace shardwright {

/// Brings every rank's state to one step, and to the latest that can be had: from each other, or
/// else from the newest whole checkpoint, or else from the start. Every rank calls it at the start
/// of every generation, the first included. It may itself be cut short by a loss.
void recover(TrainingState& state, const CheckpointFolder& checkpoints);

}  // namespace shardwright
