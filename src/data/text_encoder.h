#pragma once

#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "data/load_dataset.h"

namespace shardwright {

/// The model's text tools, and the special tokens that go around a document. Safe to share between
/// threads.
class TextEncoder {
 public:
  explicit TextEncoder(const TextTools& tools);

  const Tokenizer& tokenizer() const { return tokenizer_; }
  /// Loaded on first use, since only conversations need one.
  const ChatTemplate& chat_template() const;

  /// What the tokenizer puts before any text, such as a BOS token.
  const std::vector<TokenId>& opening() const { return opening_; }
  /// What follows text that ends in `last`: whatever the tokenizer appends, then one EOS token.
  std::vector<TokenId> closing(TokenId last) const;

  /// `text` between its opening and closing. Empty if the text has no tokens.
  std::vector<TokenId> encode_document(std::string_view text) const;

 private:
  Tokenizer tokenizer_;
  std::vector<TokenId> opening_;
  std::vector<TokenId> appended_;

  std::function<ChatTemplate()> load_chat_template_;
  mutable std::mutex mutex_;
  mutable std::optional<ChatTemplate> chat_template_;
};

}  // namespace shardwright
