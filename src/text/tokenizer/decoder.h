#pragma once

#include <string>
#include <variant>
#include <vector>

#include "text/tokenizer/rewrite.h"

namespace shardwright::tokenizer {

/// Each step rewrites the list of tokens. The names are those of tokenizer.json.
namespace decoders {

/// Reads the tokens as bytes in the byte-level alphabet, and joins them.
struct ByteLevel {};
/// Turns each run of byte tokens into text.
struct ByteFallback {};
struct Fuse {
  std::string separator;
};
/// Removes up to `start` leading and `stop` trailing copies of `content` from each token.
struct Strip {
  std::string content;
  int64_t start = 0;
  int64_t stop = 0;
};
/// Turns marks into spaces, except that the first token may lose its marks.
struct Metaspace {
  std::string mark;
  bool drop_first = false;
};

}  // namespace decoders

using DecoderStep = std::variant<Replace, decoders::ByteLevel, decoders::ByteFallback,
                                 decoders::Fuse, decoders::Strip, decoders::Metaspace>;

/// Always valid UTF-8: bytes that form no character become U+FFFD.
std::string decode_tokens(const std::vector<DecoderStep>& steps, std::vector<std::string> tokens);

}  // namespace shardwright::tokenizer
