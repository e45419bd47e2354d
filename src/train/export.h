#pragma once

#include <cstdint>
#include <filesystem>

namespace shardwright {

/// Makes a model folder from a checkpoint, a piece at a time, in this process. `from` may also be a
/// run's folder, for its newest checkpoint. Returns the checkpoint's step.
int64_t export_model(const std::filesystem::path& from, const std::filesystem::path& out,
                     bool overwrite);

}  // namespace shardwright
