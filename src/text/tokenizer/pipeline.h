#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/tokenizer/bpe.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/regex.h"
#include "text/tokenizer/rewrite.h"

namespace shardwright::tokenizer {

/// Cuts a text at both ends of every match.
struct Split {
  Regex regex;
  bool keep_matches = true;
  bool keep_gaps = true;
};

using PreTokenizerStep = std::variant<Rewrite, Split>;

enum class PrependScheme { always, first, never };

/// What a tokenizer does to text, as values. Every component of tokenizer.json that we support
/// comes down to rewrites and splits.
struct Pipeline {
  std::vector<Rewrite> normalizer;
  std::vector<PreTokenizerStep> pre_tokenizer;
  BpeOptions bpe;
  std::vector<DecoderStep> decoder;

  // These append the steps of the pre-tokenizer of the same name.
  void add_byte_level(bool add_prefix_space, bool use_regex);
  void add_digits(bool individual_digits);
  void add_metaspace(const std::string& mark, PrependScheme scheme, bool split);
};

// The pipelines that transformers' tokenizer classes build, whatever tokenizer.json describes.
Pipeline gpt2_pipeline(bool add_prefix_space);
Pipeline qwen2_pipeline(bool add_prefix_space);
Pipeline llama_pipeline(bool add_prefix_space, bool legacy);

}  // namespace shardwright::tokenizer
