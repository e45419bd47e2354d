#include "data/text_encoder.h"

#include <algorithm>

#include "base/error.h"

namespace shardwright {

TextEncoder::TextEncoder(const TextTools& tools)
    : tokenizer_(tools.tokenizer()), load_chat_template_(tools.chat_template) {
  // A tokenizer puts the same special tokens around every text, so one text shows them.
  const std::vector<TokenId> framed = tokenizer_.encode("a", /*add_special_tokens=*/true);
  const auto text = std::ranges::search(framed, tokenizer_.encode("a", false));
  opening_.assign(framed.begin(), text.begin());
  appended_.assign(text.end(), framed.end());
}

const ChatTemplate& TextEncoder::chat_template() const {
  const std::scoped_lock lock(mutex_);
  if (!chat_template_) chat_template_ = load_chat_template_();
  return *chat_template_;
}

std::vector<TokenId> TextEncoder::closing(TokenId last) const {
  const std::optional<TokenId> eos = tokenizer_.eos_id();
  if (!eos) {
    throw InputError(
        "the tokenizer has no token to end a document with; set \"eos_token\" in the model's "
        "tokenizer_config.json");
  }
  std::vector<TokenId> ids = appended_;
  if ((ids.empty() ? last : ids.back()) != *eos) ids.push_back(*eos);
  return ids;
}

std::vector<TokenId> TextEncoder::encode_document(std::string_view text) const {
  std::vector<TokenId> ids = tokenizer_.encode(text, /*add_special_tokens=*/false);
  if (ids.empty()) return ids;
  const std::vector<TokenId> end = closing(ids.back());
  ids.insert(ids.begin(), opening_.begin(), opening_.end());
  ids.insert(ids.end(), end.begin(), end.end());
  return ids;
}

}  // namespace shardwright
