#pragma once

#include <filesystem>
#include <string_view>

namespace shardwright {

enum class ModelFiles {
  without_weights,  ///< config, tokenizer, chat template and generation config
  with_weights,     ///< those, and the safetensors files
};

/// Whether `name` has the form of a Hub id: "owner/name" or "name", with an optional "@revision".
bool is_hub_id(std::string_view name);

/// The snapshot folder of a Hub model in the standard Hugging Face cache, after downloading what
/// it lacks. Leaves no thread running.
std::filesystem::path fetch_hub_model(std::string_view id, ModelFiles wanted);

}  // namespace shardwright
