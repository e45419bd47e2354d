#include "text/tokenizer/utf8.h"

#include <algorithm>

namespace shardwright::tokenizer {
namespace {

bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

/// How many leading bytes could belong to one character of several bytes.
size_t plausible_size(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0xC2 || lead > 0xF4) return 0;
  if (bytes.size() == 1) return 1;
  // The second byte rules out overlong forms, surrogates and values past U+10FFFF.
  const auto second = static_cast<unsigned char>(bytes[1]);
  if ((lead == 0xE0 && second < 0xA0) || (lead == 0xED && second > 0x9F) ||
      (lead == 0xF0 && second < 0x90) || (lead == 0xF4 && second > 0x8F)) {
    return 1;
  }
  const size_t limit = std::min(bytes.size(), character_size(bytes[0]));
  size_t size = 1;
  while (size < limit && is_continuation(bytes[size])) ++size;
  return size;
}

}  // namespace

std::string_view first_character(std::string_view text) {
  return text.empty() ? text : text.substr(0, character_size(text[0]));
}

std::string_view last_character(std::string_view text) {
  size_t begin = text.size();
  while (begin > 0) {
    if (!is_continuation(text[--begin])) break;
  }
  return text.substr(begin);
}

size_t valid_utf8_size(std::string_view bytes) {
  size_t position = 0;
  while (position < bytes.size()) {
    if (static_cast<unsigned char>(bytes[position]) < 0x80) {
      ++position;
      continue;
    }
    const size_t size = plausible_size(bytes.substr(position));
    if (size != character_size(bytes[position])) break;
    position += size;
  }
  return position;
}

std::string repair_utf8(std::string_view bytes) {
  std::string text;
  while (true) {
    const size_t valid = valid_utf8_size(bytes);
    text += bytes.substr(0, valid);
    bytes.remove_prefix(valid);
    if (bytes.empty()) return text;
    text += kReplacementCharacter;
    bytes.remove_prefix(std::max<size_t>(1, plausible_size(bytes)));
  }
}

}  // namespace shardwright::tokenizer
