#pragma once

#include <string>
#include <vector>

#include "files/json.h"
#include "text/jinja/template.h"

namespace shardwright {

// Each message has two labels: one for its tool calls, and one for its dict and its other text.
inline jinja::Label message_label(size_t index) { return static_cast<jinja::Label>(2 * index); }
inline jinja::Label calls_label(size_t index) { return message_label(index) + 1; }
inline bool is_of_message(jinja::Label label) { return label >= 0; }
inline size_t message_index(jinja::Label label) { return label / 2; }
/// The label of the tools' descriptions, and of other data outside the messages.
inline constexpr jinja::Label kToolData = -2;

/// A checked conversation, as values for a template.
struct Conversation {
  /// Throws InputError that names the field.
  static Conversation from_json(const Json& json, const jinja::Variables& named_tokens);

  const std::string& role(size_t index) const { return messages[index].find("role")->bytes(); }
  bool calls_tools(size_t index) const;
  bool has_tools() const { return !variables.at("tools").is_none(); }

  /// The same settings with the first `count` messages only.
  Conversation first(size_t count) const;
  /// The same settings with a short message for each role, to learn how a template writes them.
  Conversation sample(std::initializer_list<std::string_view> roles) const;

  jinja::Text render(const jinja::Template& with, bool add_generation_prompt) const;

  jinja::Items messages;
  jinja::Variables variables;  ///< All but `messages` and `add_generation_prompt`.
};

}  // namespace shardwright
