#pragma once

// How a weight lies in memory for serving. This also compiles as CUDA, so it includes nothing.
//
// A panel is 32 rows, stored in 32-bit words, [word][row]: a word holds one row's next columns, the
// first in its lowest bits. A CPU's vector or a GPU's warp thus reads neighbouring words, and each
// lane sums one row, with no shuffles. Integers are offset to be unsigned, and have an fp16 scale
// for each block of 32 columns, [block][row].
namespace shardwright {

enum class Format { f32, f16, bf16, int8, int4 };

constexpr int kPanelRows = 32;
constexpr int kBlockColumns = 32;

template <Format kFormat>
struct Bits {
  static constexpr bool kIsInteger = kFormat == Format::int8 || kFormat == Format::int4;
  static constexpr int kWidth = kFormat == Format::f32    ? 32
                                : kFormat == Format::int8 ? 8
                                : kFormat == Format::int4 ? 4
                                                          : 16;
  static constexpr int kInAWord = 32 / kWidth;
  static constexpr int kWordsInABlock = kBlockColumns / kInAWord;
  static constexpr int kZero = kIsInteger ? 1 << (kWidth - 1) : 0;
};

}  // namespace shardwright
