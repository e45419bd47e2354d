#pragma once

#include <filesystem>

#include "planner/choices.h"

// A candidate, in the forms that leave the planner.
namespace shardwright {

/// As `train` takes them. What is at its default is left out.
std::vector<std::string> flags_of(const Candidate& candidate);

std::string to_json(const Candidate& candidate);
/// Throws InputError.
Candidate read_layout_file(const std::filesystem::path& file);

/// Why Megatron-LM cannot run the candidate, or nothing if it can.
std::optional<std::string> megatron_obstacle(const Problem& problem, const Candidate& candidate);
std::vector<std::string> megatron_flags(const Problem& problem, const Candidate& candidate);

}  // namespace shardwright
