#pragma once

#include <map>
#include <span>
#include <string_view>

#include "text/tokenizer.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/pipeline.h"

namespace shardwright::tokenizer {

/// Text to tokens. In order: added tokens are cut out; the rest is normalized; normalized added
/// tokens are cut out; the rest is split into words; each word is byte-pair encoded.
class Encoder {
 public:
  Encoder(Pipeline pipeline, Bpe bpe, const std::map<TokenId, AddedToken>& added_tokens);

  const Pipeline& pipeline() const { return pipeline_; }
  const Vocabulary& vocabulary() const { return bpe_.vocabulary(); }
  /// The text that is looked for in place of the token's content.
  std::string pattern_of(const AddedToken& token) const;

  /// See Tokenizer::encode_with_offsets. `bytes` stays empty unless `with_offsets`.
  Encoding encode(std::string_view text, std::span<const Range> literal, bool with_offsets) const;

 private:
  class Pass;

  Pipeline pipeline_;
  Bpe bpe_;
  AddedTokenFinder raw_tokens_;
  AddedTokenFinder normalized_tokens_;
};

}  // namespace shardwright::tokenizer
