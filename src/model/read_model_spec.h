#pragma once

#include <filesystem>

#include "model/model_spec.h"

namespace shardwright {

/// Reads a config.json. Throws InputError for a family or a setting that would be computed wrongly.
ModelSpec read_model_spec(const std::filesystem::path& config_file);

}  // namespace shardwright
