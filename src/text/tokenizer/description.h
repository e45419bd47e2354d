#pragma once

#include <vector>

#include "text/tokenizer/field.h"
#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/vocabulary.h"

// Reads the components that tokenizer.json describes. An unknown one is refused by name.
namespace shardwright::tokenizer {

/// The tokens that `add_special_tokens` puts around a text.
struct Frame {
  std::vector<TokenId> before;
  std::vector<TokenId> after;
};

Pipeline read_pipeline(const Field& description, const Vocabulary& vocabulary);
Frame read_frame(const Field& post_processor);

}  // namespace shardwright::tokenizer
