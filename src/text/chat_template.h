#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "files/json.h"
#include "text/tokenizer.h"

namespace shardwright {

struct ChatEncoding {
  std::vector<TokenId> ids;
  /// For each id, whether the assistant wrote it. That includes the token that ends its turn.
  std::vector<bool> from_assistant;
};

/// The template would pass over a message without a word.
struct MessageLeftOut : InputError {
  MessageLeftOut(size_t message, const std::string& text)
      : InputError("{}", text), index(message) {}
  size_t index;
};

/// A model's Jinja chat template. Cheap to copy; safe to share between threads.
///
/// A `conversation` is an object with "messages", and optionally "tools" and
/// "chat_template_kwargs". Bad conversations throw InputError; the caller adds the file and line.
class ChatTemplate {
 public:
  /// The template of a model folder, if it has one.
  static std::optional<ChatTemplate> load(const std::filesystem::path& folder,
                                          const Tokenizer& tokenizer);
  static ChatTemplate from_file(const std::filesystem::path& file, const Tokenizer& tokenizer);

  /// As `apply_chat_template(tokenize=False)`.
  std::string render(const Json& conversation, bool add_generation_prompt) const;

  /// As `apply_chat_template`, except that special-token text inside a message stays text.
  ChatEncoding encode(const Json& conversation, bool add_generation_prompt) const;
  /// The same ids, up to where the assistant's next turn begins.
  std::vector<TokenId> encode_prompt(const Json& conversation) const;

 private:
  struct Parts;
  explicit ChatTemplate(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

}  // namespace shardwright
