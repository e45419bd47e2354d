#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/engine.h"

namespace shardwright {

/// Starts the job's ranks, and calls `work` in each with its Engine. Returns what they return.
/// After a loss, survivors are called again with the same Engine, in its next generation.
std::vector<std::string> run_job(const Job& job, const std::function<std::string(Engine&)>& work,
                                 const Engine::Options& options = {}, const Duties& duties = {});

}  // namespace shardwright
