#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <span>

#include "text/tokenizer/rewrite.h"
#include "text/tokenizer/utf8.h"

namespace shardwright::tokenizer {
namespace {

using CodePoint = utf8proc_int32_t;

/// The tokenizers library normalizes by the tables of Unicode 9, so it leaves later characters
/// alone. These ranges cover the later ones that NFC would touch, and no earlier one that it would.
constexpr auto kAfterUnicode9 = std::to_array<Range>(
    {{0x07FD, 0x07FE},   {0x0897, 0x08D4},   {0x09FE, 0x09FF},   {0x0C3C, 0x0C3D},
     {0x0D3B, 0x0D3D},   {0x0EBA, 0x0EBB},   {0x1715, 0x1716},   {0x1ABF, 0x1AEC},
     {0x1DF6, 0x1DFB},   {0xA82C, 0xA82D},   {0x105C9, 0x105E5}, {0x10D24, 0x10F86},
     {0x11070, 0x11071}, {0x1133B, 0x1133C}, {0x11382, 0x113D1}, {0x1145E, 0x1145F},
     {0x11839, 0x11A9A}, {0x11D42, 0x11F43}, {0x1611E, 0x16130}, {0x16D63, 0x16FF2},
     {0x1E08F, 0x1E6F6}});

constexpr CodePoint kFirstCombiningMark = 0x300;
constexpr Range kHangulVowels{0x1161, 0x1176};
constexpr Range kHangulFinals{0x11A8, 0x11C3};

bool is_after_unicode_9(CodePoint code_point) {
  const auto range = std::ranges::upper_bound(kAfterUnicode9, code_point, {}, &Range::end);
  return range != kAfterUnicode9.end() && range->contains(code_point);
}

int combining_class(CodePoint code_point) {
  return utf8proc_get_property(code_point)->combining_class;
}

/// Whether NFC may move this decomposed character, or join it to what comes before.
bool attaches(CodePoint code_point) {
  const utf8proc_property_t* property = utf8proc_get_property(code_point);
  return property->combining_class != 0 || property->comb_issecond != 0 ||
         kHangulVowels.contains(code_point) || kHangulFinals.contains(code_point);
}

/// A character and those that attach to it. NFC treats each cluster alone.
class Cluster {
 public:
  Cluster(std::string_view source, EditedText& text) : source_(source), text_(text) {}

  void add(Range bytes, CodePoint code_point) {
    std::array<CodePoint, 4> buffer{};  // No canonical decomposition is longer.
    const auto parts = std::span(buffer).first(utf8proc_decompose_char(
        code_point, buffer.data(), buffer.size(), UTF8PROC_DECOMPOSE, nullptr));
    if (!attaches(parts[0])) flush();
    bytes_ = {decomposed_.empty() ? bytes.begin : bytes_.begin, bytes.end};
    may_change_ = !decomposed_.empty() || parts[0] != code_point;
    for (const CodePoint part : parts) decomposed_.push_back(part);
  }

  void flush() {
    if (may_change_) {
      const std::string_view composed = compose();
      if (composed != slice(source_, bytes_)) text_.replace(bytes_, composed);
    }
    decomposed_.clear();
    may_change_ = false;
  }

 private:
  std::string_view compose() {
    // utf8proc would order the marks itself, but in quadratic time.
    const auto is_starter = [](CodePoint code_point) { return combining_class(code_point) == 0; };
    for (auto marks = decomposed_.begin(); marks != decomposed_.end();) {
      marks = std::find_if_not(marks, decomposed_.end(), is_starter);
      const auto end = std::find_if(marks, decomposed_.end(), is_starter);
      if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, combining_class);
      marks = end;
    }
    decomposed_.push_back(0);  // utf8proc writes UTF-8 and a terminator over its input.
    const auto size = utf8proc_reencode(decomposed_.data(), std::ssize(decomposed_) - 1,
                                        utf8proc_option_t(UTF8PROC_COMPOSE | UTF8PROC_STABLE));
    return {reinterpret_cast<const char*>(decomposed_.data()), static_cast<size_t>(size)};
  }

  std::string_view source_;
  EditedText& text_;
  Range bytes_;
  std::vector<CodePoint> decomposed_;
  bool may_change_ = false;
};

/// Whether the character at `position` is below U+0300, and so attaches to nothing and is composed.
bool is_plain(std::string_view text, size_t position) {
  constexpr int kLeadByte = 0xC0 | (kFirstCombiningMark >> 6);
  return position == text.size() || static_cast<unsigned char>(text[position]) < kLeadByte;
}

}  // namespace

void Nfc::edit(std::string_view source, EditedText& text) {
  Cluster cluster(source, text);
  for (Range bytes; bytes.end < std::ssize(source);) {
    bytes = Range{0, static_cast<int64_t>(character_size(source[bytes.end]))}.shifted(bytes.end);
    if (is_plain(source, bytes.begin) && is_plain(source, bytes.end)) continue;
    CodePoint code_point = 0;
    utf8proc_iterate(reinterpret_cast<const uint8_t*>(&source[bytes.begin]), bytes.size(),
                     &code_point);
    if (is_after_unicode_9(code_point)) {
      cluster.flush();
    } else {
      cluster.add(bytes, code_point);
    }
  }
  cluster.flush();
}

}  // namespace shardwright::tokenizer
