// Why pieces give the ids of the whole text. A tokenizer splits text into words from left to right,
// then runs BPE on each word. Text is cut only where a word starts under every known splitting
// pattern, or where there is no pattern. And a run of tokens is what BPE makes of its text exactly
// when that is true of each two neighbours. So each piece is tokenized behind some of the text
// before it: if a token ends at the cut, and is the token that ended the piece before, then the
// pair across the cut is sound too. If any cut fails that test, the text is tokenized whole.

#include "data/plain_text.h"

#include <utf8proc.h>

#include <algorithm>
#include <optional>
#include <string>

#include "base/error.h"
#include "data/appender.h"
#include "data/data_file.h"
#include "data/job_progress.h"
#include "data/parallel_for.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kContextBytes = 256;

void check_utf8(const fs::path& path, std::string_view text) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  for (int64_t offset = 0; offset < std::ssize(text);) {
    utf8proc_int32_t character = 0;
    const int64_t length = utf8proc_iterate(bytes + offset, std::ssize(text) - offset, &character);
    if (length < 0 || character == 0) {
      throw InputError("{}:{}: the byte {:#04x} is not UTF-8 text; save the file as UTF-8",
                       path.string(), 1 + std::ranges::count(text.substr(0, offset), '\n'),
                       bytes[offset]);
    }
    offset += length;
  }
}

bool continues_character(unsigned char byte) { return (byte & 0xc0) == 0x80; }
bool is_latin_letter(unsigned char byte) { return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z'; }
bool starts_cyrillic_or_han(unsigned char byte) { return byte == 0xd0 || (byte - 0xe5U) <= 4; }

// A lone space before a letter, or a letter after a lone line ending.
bool starts_word(std::string_view text, int64_t offset) {
  const auto visible = [&](int64_t at) { return static_cast<unsigned char>(text[at]) > ' '; };
  const auto letter = [&](int64_t at) {
    return is_latin_letter(text[at]) || starts_cyrillic_or_han(text[at]);
  };
  if (text[offset] == ' ') return is_latin_letter(text[offset - 1]) && letter(offset + 1);
  if (text[offset - 1] != '\n' || !letter(offset)) return false;
  return visible(offset - (text[offset - 2] == '\r' ? 3 : 2));
}

std::vector<Range> cut_into_pieces(std::string_view text, int64_t piece_bytes) {
  std::vector<Range> pieces;
  const int64_t size = std::ssize(text);
  for (int64_t begin = 0; begin < size; begin = pieces.back().end) {
    int64_t end = begin + std::max(piece_bytes, kContextBytes);
    while (end + 1 < size && !starts_word(text, end)) ++end;
    pieces.push_back({begin, end + 1 < size ? end : size});
  }
  return pieces;
}

std::vector<TokenId> encode_range(std::string_view text, Range range, const Tokenizer& tokenizer) {
  std::string part;
  part.reserve(range.size());
  for (int64_t offset = range.begin; offset < range.end; ++offset) {
    if (text.substr(offset).starts_with("\r\n")) continue;
    part += text[offset] == '\r' ? '\n' : text[offset];
  }
  return tokenizer.encode(part, /*add_special_tokens=*/false);
}

struct EncodedPiece {
  std::optional<TokenId> before;  ///< The token that ends at the cut before the piece, if one does.
  std::vector<TokenId> ids;
};

EncodedPiece encode_piece(std::string_view text, Range piece, const Tokenizer& tokenizer) {
  int64_t start = std::max<int64_t>(piece.begin - kContextBytes, 0);
  while (continues_character(text[start])) --start;
  std::vector<TokenId> ids = encode_range(text, {start, piece.end}, tokenizer);
  if (piece.begin == 0) return {std::nullopt, std::move(ids)};
  const std::vector<TokenId> context = encode_range(text, {start, piece.begin}, tokenizer);
  const auto [context_end, own_ids] = std::ranges::mismatch(context, ids);
  if (context.empty() || context_end != context.end()) return {};
  return {context.back(), {own_ids, ids.end()}};
}

// Nothing, if a cut fails the test.
std::optional<MappedFile> encode_pieces(std::string_view text, std::span<const Range> pieces,
                                        const TextEncoder& encoder, JobProgress& progress) {
  Appender output(File::scratch());
  for (const TokenId id : encoder.opening()) output.append(id);
  std::optional<TokenId> last;
  while (!pieces.empty()) {
    std::vector<EncodedPiece> batch(std::min(4 * worker_count(), std::ssize(pieces)));
    parallel_for(std::ssize(batch), [&](int64_t index) {
      batch[index] = encode_piece(text, pieces[index], encoder.tokenizer());
    });
    for (const EncodedPiece& piece : batch) {
      if (piece.ids.empty() || piece.before != last) return std::nullopt;
      for (const TokenId id : piece.ids) output.append(id);
      last = piece.ids.back();
    }
    progress.update(pieces[batch.size() - 1].end);
    pieces = pieces.subspan(batch.size());
  }
  for (const TokenId id : encoder.closing(*last)) output.append(id);
  return MappedFile(output.flush());
}

}  // namespace

MappedFile encode_plain_text(const fs::path& path, const TextEncoder& encoder,
                             int64_t piece_bytes) {
  const MappedFile file(File::open_to_read(path));
  const std::string_view text = without_byte_order_mark(file.bytes());
  check_utf8(path, text);
  JobProgress progress("tokenizing " + path.string(), std::ssize(text));
  const std::vector<Range> pieces = cut_into_pieces(text, piece_bytes);
  if (auto ids = encode_pieces(text, pieces, encoder, progress)) return std::move(*ids);
  log_info("tokenizing {} in one piece, since tokens span its words", path.string());
  const Range whole{0, std::ssize(text)};
  if (auto ids = encode_pieces(text, {&whole, 1}, encoder, progress)) return std::move(*ids);
  throw InputError("the tokenizer finds no tokens in {}; name a file with text", path.string());
}

}  // namespace shardwright
