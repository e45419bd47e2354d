#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/token.h"

namespace shardwright::tokenizer {

/// Far above any model's vocabulary; it keeps a damaged id from sizing a table.
inline constexpr int64_t kMaxTokenId = (1 << 24) - 1;

/// Tokens as their file spells them, by id and by text.
class Vocabulary {
 public:
  Vocabulary() = default;
  Vocabulary(Vocabulary&&) noexcept = default;
  Vocabulary& operator=(Vocabulary&&) = default;

  void add(std::string token, TokenId id) {
    const std::string_view stored = storage_.emplace_back(std::move(token));
    ids_[stored] = id;
    if (id >= id_limit()) tokens_.resize(id + 1);
    tokens_[id] = stored;
  }

  std::optional<TokenId> id_of(std::string_view token) const {
    const auto found = ids_.find(token);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }
  /// Empty if no token has this id.
  std::string_view token_of(TokenId id) const {
    return id >= 0 && id < id_limit() ? tokens_[id] : std::string_view();
  }

  int64_t count() const { return std::ssize(ids_); }
  int64_t id_limit() const { return std::ssize(tokens_); }

 private:
  std::deque<std::string> storage_;  // A deque, so that the views below stay valid.
  std::unordered_map<std::string_view, TokenId> ids_;
  std::vector<std::string_view> tokens_;
};

}  // namespace shardwright::tokenizer
