#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace shardwright {

enum class DataKind { plain_text, json_lines, megatron, llm_c };

struct DataFile {
  DataKind kind = DataKind::plain_text;
  std::filesystem::path path;   ///< Of a Megatron pair, the .bin file.
  std::filesystem::path index;  ///< Of a Megatron pair, the .idx file.

  bool holds_tokens() const { return kind == DataKind::megatron || kind == DataKind::llm_c; }
};

/// Tells each file's kind from its first bytes and its name. Throws InputError for a kind that is
/// not read, since nearly anything would otherwise pass for plain text.
std::vector<DataFile> identify_files(const std::vector<std::filesystem::path>& paths);

std::string_view without_byte_order_mark(std::string_view text);

/// Removes the first line and its ending (LF, CRLF or CR) from `text`, and returns that line.
std::string_view take_line(std::string_view& text);

bool is_blank(std::string_view text);

}  // namespace shardwright
