#include "text/conversation.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace shardwright {
namespace {

using jinja::Label;
using jinja::Text;
using jinja::Value;

/// Converts the JSON of one field, labelling its text.
struct Converter {
  std::string field;
  Label label;

  Value text(std::string_view bytes) const {
    if (!jinja::is_utf8(bytes)) throw InputError("{} holds text that is not UTF-8", field);
    return Text(bytes, {.source = label});
  }

  Value value(const Json& json, int depth = 0) const {
    if (depth > jinja::kMaxDataDepth / 2) {
      throw InputError("{} nests more than {} deep; flatten it", field, jinja::kMaxDataDepth / 2);
    }
    if (json.is_string()) return text(json.get_ref<const std::string&>());
    if (json.is_array()) {
      jinja::Items items;
      for (const Json& item : json) items.push_back(value(item, depth + 1));
      return items;
    }
    if (json.is_object()) {
      jinja::Entries entries;
      for (const auto& [key, item] : json.items()) {
        entries.emplace_back(text(key), value(item, depth + 1));
      }
      return entries;
    }
    if (json.is_boolean()) return json.get<bool>();
    if (json.is_number_float()) return json.get<double>();
    if (json.is_number_unsigned() && !std::in_range<int64_t>(json.get<uint64_t>())) {
      throw InputError("{} holds {}, which is too large; write it as a string", field, json.dump());
    }
    return json.is_number() ? Value(json.get<int64_t>()) : Value(nullptr);
  }
};

/// Null if it is missing.
const Json& member(const Json& object, const char* key) {
  static const Json kMissing;
  const auto found = object.find(key);
  return found == object.end() ? kMissing : *found;
}

void check_list_of_objects(const Json& list, std::string_view field) {
  if (list.is_null()) return;
  if (!list.is_array() || !std::ranges::all_of(list, &Json::is_object)) {
    throw InputError("{} must be an array of objects", field);
  }
}

/// A role is left unlabelled, since templates build special tokens from it: "<|" + role + "|>". So
/// it must be a plain word.
Value read_role(const Json& role, std::string_view field) {
  const std::string word = role.is_string() ? role.get<std::string>() : "";
  if (word.empty() || word.find_first_not_of("abcdefghijklmnopqrstuvwxyz_") != std::string::npos) {
    throw InputError(
        "{}.role must be a lower-case word such as \"system\", \"user\", \"assistant\" or \"tool\"",
        field);
  }
  return Text(word);
}

std::string join_text_parts(const Json& parts, std::string_view field) {
  std::string joined;
  for (size_t index = 0; index < parts.size(); ++index) {
    const Json& part = parts[index];
    if (member(part, "type") != "text" || !member(part, "text").is_string()) {
      throw InputError(
          R"({}.content[{}] must be {{"type": "text", "text": "..."}}; only text is supported)",
          field, index);
    }
    joined += part["text"].get_ref<const std::string&>();
  }
  return joined;
}

Value read_message(const Json& message, size_t index) {
  const Converter convert{fmt::format("messages[{}]", index), message_label(index)};
  if (!message.is_object()) {
    throw InputError(R"({} must be an object with "role" and "content", but is {})", convert.field,
                     message.type_name());
  }
  const Value role = read_role(member(message, "role"), convert.field);
  const Json& content = member(message, "content");
  const Json& tool_calls = member(message, "tool_calls");
  check_list_of_objects(tool_calls, convert.field + ".tool_calls");
  if (!content.is_string() && !content.is_array() && (!content.is_null() || tool_calls.empty())) {
    throw InputError(
        "{}.content is {}; it must be a string or an array of text parts, or null beside "
        "tool_calls",
        convert.field, message.contains("content") ? content.type_name() : "missing");
  }
  jinja::Entries entries;
  for (const auto& [key, item] : message.items()) {
    Value value;
    if (key == "role") {
      value = role;
    } else if (key == "content" && item.is_array()) {
      value = convert.text(join_text_parts(item, convert.field));
    } else {
      value =
          Converter{convert.field, key == "tool_calls" ? calls_label(index) : convert.label}.value(
              item);
    }
    entries.emplace_back(convert.text(key), value);
  }
  return {std::move(entries), jinja::Type::dict, convert.label};
}

void read_settings(const Json& settings, jinja::Variables& variables) {
  if (settings.is_null()) return;
  if (!settings.is_object()) {
    throw InputError("chat_template_kwargs must be an object, but is {}", settings.type_name());
  }
  for (const auto& [name, value] : settings.items()) {
    if (name == "messages" || name == "tools" || name == "add_generation_prompt") {
      throw InputError("chat_template_kwargs cannot set \"{}\"; remove it there", name);
    }
    // A string is a setting, such as another eos_token. Arrays and objects hold tools or documents.
    const Label label = value.is_string() ? jinja::kNoLabel : kToolData;
    variables[name] = Converter{"chat_template_kwargs." + name, label}.value(value);
  }
}

}  // namespace

Conversation Conversation::from_json(const Json& json, const jinja::Variables& named_tokens) {
  const Json& messages = member(json, "messages");
  if (!messages.is_array() || messages.empty()) {
    throw InputError("\"messages\" must be an array of one or more messages");
  }
  Conversation result{.variables = named_tokens};
  for (const Json& message : messages) {
    result.messages.push_back(read_message(message, result.messages.size()));
  }
  check_list_of_objects(member(json, "tools"), "\"tools\"");
  result.variables["tools"] = Converter{"\"tools\"", kToolData}.value(member(json, "tools"));
  result.variables["documents"] = nullptr;
  read_settings(member(json, "chat_template_kwargs"), result.variables);
  return result;
}

bool Conversation::calls_tools(size_t index) const {
  const Value* calls = messages[index].find("tool_calls");
  return calls != nullptr && calls->is_true();
}

Conversation Conversation::first(size_t count) const {
  return {{messages.begin(), messages.begin() + static_cast<int64_t>(count)}, variables};
}

Conversation Conversation::sample(std::initializer_list<std::string_view> roles) const {
  Conversation result{.variables = variables};
  for (const std::string_view role : roles) {
    const Label label = message_label(result.messages.size());
    result.messages.emplace_back(jinja::Entries{{Text("role"), Text(role)},
                                                {Text("content"), Text("text", {.source = label})}},
                                 jinja::Type::dict, label);
  }
  return result;
}

Text Conversation::render(const jinja::Template& with, bool add_generation_prompt) const {
  jinja::Variables all = variables;
  all["messages"] = messages;
  all["add_generation_prompt"] = add_generation_prompt;
  return with.render(all);
}

}  // namespace shardwright
