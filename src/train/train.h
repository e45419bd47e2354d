#pragma once

#include <optional>

#include "runtime/job.h"
#include "train/plan.h"
#include "train/progress.h"

namespace shardwright {

struct Connection;

/// Starts the ranks, trains, and leaves a model folder in `plan.out`. After a signal it leaves a
/// checkpoint instead, and throws Interrupted. `connection` replaces the device's own.
TrainingSummary train(Job job, const TrainingPlan& plan, const Connection* connection = nullptr);

}  // namespace shardwright
