#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/range.h"
#include "text/token.h"

namespace shardwright {

struct Encoding {
  std::vector<TokenId> ids;
  std::vector<Range> bytes;  ///< For each id, the part of the text that it stands for.
};

/// A model's tokenizer, equal to transformers' id for id. Cheap to copy; safe to share between
/// threads.
class Tokenizer {
 public:
  /// Reads tokenizer.json and its side files from a model folder.
  static Tokenizer load(const std::filesystem::path& folder);

  /// As `tokenizer(text, add_special_tokens=...)`. Throws InputError if `text` is not UTF-8.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens) const;

  /// Adds no special tokens, and matches none that overlaps one of the sorted byte ranges in
  /// `literal`: there, their text is tokenized as any other text.
  Encoding encode_with_offsets(std::string_view text, std::span<const Range> literal) const;

  std::string decode(std::span<const TokenId> ids) const;

  /// One more than the largest id.
  int64_t size() const;
  bool is_special(TokenId id) const;
  std::optional<TokenId> eos_id() const;
  /// The text of "bos_token", "eos_token" and the like, which chat templates use by those names.
  const std::map<std::string, std::string>& named_tokens() const;

 private:
  struct Parts;
  explicit Tokenizer(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

}  // namespace shardwright
