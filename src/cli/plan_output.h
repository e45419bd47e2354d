#pragma once

#include <optional>

#include "planner/plan.h"
#include "planner/runs.h"
#include "planner/serving_plan.h"

// What `plan` prints: tables for people, or one JSON object.
namespace shardwright {

/// `tokens` is a budget to give days and dollars for.
void print_plan(const Plan& plan, std::optional<double> tokens, bool json);

void print_serving_plan(const ServingProblem& problem, std::span<const ServingEstimate> ranked,
                        int ranks, std::optional<int> fewest_ranks, bool json);

void print_runs(std::span<const MeasuredRun> runs, std::span<const Estimate> predictions,
                bool json);

}  // namespace shardwright
