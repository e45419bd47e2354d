#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "runtime/engine.h"

namespace shardwright {

/// Starts the job's ranks, and calls `work` in each with its Engine. Returns what they return.
std::vector<std::string> run_job(
    const Job& job, const std::function<std::string(Engine&)>& work,
    const std::function<void(const std::vector<pid_t>&)>& on_started = {});

}  // namespace shardwright
