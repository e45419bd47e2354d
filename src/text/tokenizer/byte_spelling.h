#pragma once

#include <optional>
#include <string>
#include <string_view>

// The two ways in which vocabularies write raw bytes as text.
namespace shardwright::tokenizer {

/// Byte-level vocabularies give each byte a visible character: a space is "Ġ".
std::string to_byte_level(std::string_view bytes);
/// Nothing if `token` has a character outside that alphabet, as an added token may.
std::optional<std::string> from_byte_level(std::string_view token);

/// Byte-fallback vocabularies give each byte a token: a line feed is "<0x0A>".
std::string to_byte_token(char byte);
std::optional<char> from_byte_token(std::string_view token);

}  // namespace shardwright::tokenizer
