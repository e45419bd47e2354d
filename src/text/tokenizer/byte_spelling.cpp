#include "text/tokenizer/byte_spelling.h"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <cstdint>

#include "text/tokenizer/utf8.h"

namespace shardwright::tokenizer {
namespace {

/// Visible Latin-1 characters stand for themselves; the other 68 bytes count up from U+0100.
constexpr auto kCodePointOfByte = [] {
  std::array<int, 256> code_points{};
  int spare = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    code_points[byte] = visible ? byte : spare++;
  }
  return code_points;
}();

constexpr auto kByteOfCodePoint = [] {
  std::array<std::optional<char>, 256 + 68> bytes{};
  for (int byte = 0; byte < 256; ++byte) bytes[kCodePointOfByte[byte]] = static_cast<char>(byte);
  return bytes;
}();

}  // namespace

std::string to_byte_level(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) {
    const int code_point = kCodePointOfByte[static_cast<uint8_t>(byte)];
    if (code_point < 0x80) {
      text += static_cast<char>(code_point);
    } else {
      text += static_cast<char>(0xC0 | (code_point >> 6));
      text += static_cast<char>(0x80 | (code_point & 0x3F));
    }
  }
  return text;
}

std::optional<std::string> from_byte_level(std::string_view token) {
  std::string bytes;
  while (!token.empty()) {
    const size_t size = character_size(token[0]);
    if (size > 2) return std::nullopt;
    const size_t code_point =
        size == 1 ? token[0] & 0x7F : ((token[0] & 0x1F) << 6) | (token[1] & 0x3F);
    if (code_point >= kByteOfCodePoint.size() || !kByteOfCodePoint[code_point]) return std::nullopt;
    bytes += *kByteOfCodePoint[code_point];
    token.remove_prefix(size);
  }
  return bytes;
}

std::string to_byte_token(char byte) {
  return fmt::format("<0x{:02X}>", static_cast<uint8_t>(byte));
}

std::optional<char> from_byte_token(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace shardwright::tokenizer
