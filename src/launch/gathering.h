#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launch/job_folder.h"
#include "launch/launch.h"
#include "launch/messages.h"

// What the coordinator asks of the machines that call it.
namespace shardwright {

/// Why the caller cannot be part of the job, naming each difference.
std::optional<std::string> objection_to(const control::Hello& hello, const Launch& launch,
                                        const Roster& roster, const JobFolder* folder);

/// The node ranks that have yet to call.
std::vector<int> missing_nodes(const Roster& roster, int nodes);

/// A line for each machine of a small job, or one in all.
std::vector<std::string> describe_machines(const Roster& roster);

}  // namespace shardwright
