#pragma once

#include <filesystem>
#include <string>

namespace shardwright {

/// The user's own folder of Shardwright's settings.
std::filesystem::path config_folder();

/// The secret that a job's machines share: SHARDWRIGHT_TOKEN, or else the contents of an owner-only
/// file in the config folder, which is made on first use.
std::string job_token();

/// Hexadecimal digits that no one can guess.
std::string random_name(int digits);

/// HMAC-SHA256.
std::string sign(std::string_view key, std::string_view text);
constexpr size_t kSignatureBytes = 32;

}  // namespace shardwright
