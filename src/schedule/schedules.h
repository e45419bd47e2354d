#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "schedule/program.h"

namespace shardwright {

/// What `--schedule` accepts.
std::vector<std::string> schedule_names();

/// The named schedule, with its messages, verified.
Program training_program(std::string_view name, int positions, int microbatches);

/// Forward passes alone, for evaluation.
Program forward_program(int positions, int microbatches);

}  // namespace shardwright
