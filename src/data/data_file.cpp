#include "data/data_file.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <string>

#include "base/error.h"
#include "data/token_file.h"
#include "files/file.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

constexpr size_t kHeadBytes = 1 << 16;
constexpr std::string_view kSpaces = " \t\r\n";

constexpr std::string_view kUnpack = "unpack it first";
constexpr std::string_view kSaveAsUtf8 = "save it as UTF-8";
constexpr std::string_view kConvertTable =
    "convert it to JSON Lines, for example with pandas: "
    R"(table.to_json("data.jsonl", orient="records", lines=True))";

struct ForeignFormat {
  std::string_view mark;
  std::string_view name;
  std::string_view remedy;
};

constexpr auto kForeignStarts = std::to_array<ForeignFormat>({
    {"\x1f\x8b", "compressed with gzip", kUnpack},
    {"\x28\xb5\x2f\xfd", "compressed with zstd", kUnpack},
    {"\xfd\x37zXZ", "compressed with xz", kUnpack},
    {"BZh91AY", "compressed with bzip2", kUnpack},
    {"PK\x03\x04", "a zip archive or an office document", "unpack it, or export it as text"},
    {"%PDF-", "a PDF document", "export it as text"},
    {"PAR1\x15", "a Parquet table", kConvertTable},
    {"ARROW1", "an Arrow table", kConvertTable},
    {"prompt,completion", "a CSV table", kConvertTable},
    {"\x93NUMPY", "a NumPy array", "write the ids as a Megatron or llm.c token file"},
    {"\xff\xfe\0\0"sv, "UTF-32 text", kSaveAsUtf8},
    {"\xff\xfe", "UTF-16 text", kSaveAsUtf8},
    {"\xfe\xff", "UTF-16 text", kSaveAsUtf8},
    {"version https://git-lfs", "a Git LFS pointer", "fetch the data with `git lfs pull`"},
});

constexpr auto kForeignExtensions = std::to_array<ForeignFormat>({
    {".csv", "a CSV table", kConvertTable},
    {".tsv", "a TSV table", kConvertTable},
    {".parquet", "a Parquet table", kConvertTable},
    {".arrow", "an Arrow table", kConvertTable},
});

std::string lower_case_extension(const fs::path& path) {
  std::string extension = path.extension();
  for (char& letter : extension) letter = std::tolower(static_cast<unsigned char>(letter));
  return extension;
}

bool is_file(const fs::path& path) {
  std::error_code unreadable;  // Opening the file reports the reason.
  return fs::is_regular_file(path, unreadable);
}

// PREFIX + `extension` in either case, or the lower-case name if there is no such file.
fs::path with_extension(const fs::path& prefix, std::string extension) {
  fs::path lower = prefix.string() + extension;
  for (char& letter : extension) letter = std::toupper(letter);
  fs::path upper = prefix.string() + extension;
  return !is_file(lower) && is_file(upper) ? upper : lower;
}

// The pair that `path` names: by either of its files, or by their common prefix.
std::optional<DataFile> find_megatron_pair(const fs::path& path) {
  const std::string extension = lower_case_extension(path);
  const bool names_a_half = is_file(path) && (extension == ".bin" || extension == ".idx");
  if (is_file(path) && !names_a_half) return std::nullopt;
  const fs::path prefix = names_a_half ? fs::path(path).replace_extension() : path;
  DataFile pair{DataKind::megatron, with_extension(prefix, ".bin"), with_extension(prefix, ".idx")};
  if (!is_file(pair.index)) return std::nullopt;
  return pair;
}

void refuse_foreign_formats(const fs::path& path, std::string_view head) {
  const auto refuse = [&](const ForeignFormat& format) {
    throw InputError("{} is {}; {}", path.string(), format.name, format.remedy);
  };
  for (const ForeignFormat& format : kForeignStarts) {
    if (head.starts_with(format.mark)) refuse(format);
  }
  for (const ForeignFormat& format : kForeignExtensions) {
    if (lower_case_extension(path) == format.mark) refuse(format);
  }
  if (head.find('\0') != std::string_view::npos) {
    throw InputError("{} holds zero bytes, so it is binary or UTF-16; if it is text, {}",
                     path.string(), kSaveAsUtf8);
  }
}

// Whether `text` starts with the characters of `marks`, with any spaces around them.
bool opens_with(std::string_view text, std::string_view marks) {
  for (const char mark : marks) {
    const size_t next = text.find_first_not_of(kSpaces);
    if (next == std::string_view::npos || text[next] != mark) return false;
    text.remove_prefix(next + 1);
  }
  return true;
}

// Rows under a heading, or in Python's quotes, count too: they are then refused as bad JSON.
bool looks_like_json_lines(std::string_view head) {
  const auto is_row = [](std::string_view line) {
    return opens_with(line, "{\"") || opens_with(line, "{'");
  };
  if (is_row(head)) return true;
  int64_t lines = 0;
  int64_t rows = 0;
  while (!head.empty()) {
    const std::string_view line = take_line(head);
    lines += is_blank(line) ? 0 : 1;
    rows += is_row(line) ? 1 : 0;
  }
  return rows > 0 && 2 * rows >= lines;
}

DataKind kind_of_text(const fs::path& path, std::string_view head) {
  const std::string extension = lower_case_extension(path);
  const bool named_json = extension.starts_with(".json") || extension == ".ndjson";
  if (opens_with(head, named_json ? "[" : "[{\"")) {
    throw InputError(
        "{0} holds a JSON array, but JSON Lines has one object a line; convert it with "
        "`jq -c '.[]' {0}`",
        path.string());
  }
  return named_json || looks_like_json_lines(head) ? DataKind::json_lines : DataKind::plain_text;
}

DataFile identify_file(const fs::path& path) {
  if (std::optional<DataFile> pair = find_megatron_pair(path)) return *pair;
  const MappedFile file(File::open_to_read(path));
  const std::string_view contents = without_byte_order_mark(file.bytes());
  if (is_blank(contents)) throw InputError("{} is empty; name a file with data", path.string());
  if (has_llm_c_magic(file.bytes())) return {DataKind::llm_c, path};
  if (lower_case_extension(path) == ".bin") {
    throw InputError(
        "{} has neither an llm.c header nor a Megatron .idx file beside it, so the width of its "
        "ids is unknown; copy the .idx file too, or make the pair with `shardwright tokenize`",
        path.string());
  }
  const std::string_view head = contents.substr(0, kHeadBytes);
  refuse_foreign_formats(path, head);
  return {kind_of_text(path, head), path};
}

}  // namespace

std::vector<DataFile> identify_files(const std::vector<fs::path>& paths) {
  if (paths.empty()) throw InputError("there is no data; name at least one file with --data");
  std::vector<DataFile> files;
  for (const fs::path& path : paths) {
    DataFile file = identify_file(path);
    // A shell pattern such as corpus.* names both halves of a pair, and means it once.
    const bool other_half_named = path == file.index && std::ranges::count(paths, file.path) > 0;
    if (!other_half_named) files.push_back(std::move(file));
  }
  return files;
}

std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  while (text.starts_with(kMark)) text.remove_prefix(kMark.size());
  return text;
}

std::string_view take_line(std::string_view& text) {
  const auto ends_line = [](char byte) { return byte == '\n' || byte == '\r'; };
  const std::string_view line(text.begin(), std::ranges::find_if(text, ends_line));
  text.remove_prefix(line.size());
  if (text.starts_with('\r')) text.remove_prefix(1);
  if (text.starts_with('\n')) text.remove_prefix(1);
  return line;
}

bool is_blank(std::string_view text) {
  return text.find_first_not_of(kSpaces) == std::string_view::npos;
}

}  // namespace shardwright
