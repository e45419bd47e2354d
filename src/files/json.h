#pragma once

#include <nlohmann/json_fwd.hpp>

#include <filesystem>

namespace shardwright {

/// Keeps an object's keys in their written order, as Python does.
using Json = nlohmann::ordered_json;

/// Reads a file that holds one JSON object. Throws InputError with the file's name and the line.
/// Looking up a key in a Json takes linear time, so this is not for vocabularies.
Json read_json_object(const std::filesystem::path& path);

}  // namespace shardwright
