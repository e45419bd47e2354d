#pragma once

#include <optional>
#include <string>
#include <vector>

#include "text/tokenizer.h"

namespace shardwright {

/// The length of the longest end of `text` that `marker` starts with, short of all of it.
size_t partial_match(std::string_view text, std::string_view marker);

/// Turns tokens into text as they come. It gives out only whole characters, and nothing that may
/// yet turn out to be a stop string. With no tokenizer, it writes the tokens' numbers.
class TextStream {
 public:
  /// `previous` is the token that the text follows, if it goes on from one. Of the special tokens,
  /// only those spelt as one of `markers` are written.
  TextStream(std::optional<Tokenizer> tokenizer, std::optional<TokenId> previous,
             std::vector<std::string> stops = {}, std::vector<std::string> markers = {});

  std::string add(TokenId token);
  /// What was held back.
  std::string finish();
  bool has_stopped() const { return stopped_; }

 private:
  std::string decode_new(bool is_last);
  std::string release(const std::string& text, bool is_last);

  std::optional<Tokenizer> tokenizer_;
  std::vector<std::string> stops_;
  std::vector<std::string> markers_;
  // How a token is spelt can depend on the one before, so the last that were written stay here.
  std::vector<TokenId> window_;
  size_t written_ = 0;
  std::string held_;
  bool stopped_ = false;
};

/// A token's text in the middle of others, which keeps its leading space.
std::string spell(const std::optional<Tokenizer>& tokenizer, TokenId token);

}  // namespace shardwright
