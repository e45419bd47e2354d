#pragma once

#include <filesystem>
#include <optional>

#include "serve/sequence.h"
#include "text/tokenizer.h"

namespace shardwright {

/// A model's own defaults, as a Prompt with no tokens. `usual_temperature` stands if its
/// generation_config.json neither sets one nor says whether to sample. Throws InputError.
Prompt read_generation_defaults(const std::filesystem::path& config_file,
                                const std::optional<Tokenizer>& tokenizer, float usual_temperature);

/// For a request that names no seed.
uint64_t random_seed();

}  // namespace shardwright
