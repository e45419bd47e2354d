#pragma once

#include <string>
#include <string_view>

namespace shardwright::tokenizer {

inline constexpr std::string_view kReplacementCharacter = "\uFFFD";

/// The size in bytes of the character that begins with `lead`.
inline size_t character_size(char lead) {
  const auto byte = static_cast<unsigned char>(lead);
  return 1 + (byte >= 0xC0) + (byte >= 0xE0) + (byte >= 0xF0);
}

/// Of valid UTF-8. Both are empty for an empty text.
std::string_view first_character(std::string_view text);
std::string_view last_character(std::string_view text);

/// The size of the longest prefix that is valid UTF-8.
size_t valid_utf8_size(std::string_view bytes);

/// Puts one U+FFFD in place of each stray byte or unfinished character.
std::string repair_utf8(std::string_view bytes);

}  // namespace shardwright::tokenizer
