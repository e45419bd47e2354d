#include "data/row.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <string>

#include "base/error.h"

namespace shardwright {
namespace {

constexpr int kDeepestValue = 100;
constexpr std::string_view kRowForms =
    R"(a row needs "text", "prompt" and "completion", or "messages")";

[[noreturn]] void refuse_json(std::string_view reason) {
  // The library's message is "[tag] parse error at line 1, column N: cause; last read: 'text'",
  // and that text can be the whole row.
  const size_t column = reason.find("column ");
  reason.remove_prefix(column == std::string_view::npos ? reason.find("] ") + 2 : column);
  reason = reason.substr(0, reason.find("; last read"));
  const auto mentions = [&](const char* text) { return reason.find(text) < reason.size(); };
  std::string_view remedy = "write each row as one JSON object on one line";
  if (mentions("UTF-8")) {
    remedy = "save the file as UTF-8";
  } else if (mentions("unexpected end") || mentions("missing closing quote")) {
    remedy = "the row is cut short, or runs over several lines: write it whole on one line";
  }
  throw InputError("not valid JSON ({}); {}", reason, remedy);
}

// Copying a value recurses, so one nested without limit would overflow the stack.
bool limit_depth(int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
  if (depth > kDeepestValue) {
    throw InputError("values are nested over {} deep; remove the row", kDeepestValue);
  }
  return true;
}

Json parse_row(std::string_view line) {
  Json row;
  try {
    row = Json::parse(line, limit_depth);
  } catch (const Json::exception& error) {
    refuse_json(error.what());
  }
  if (!row.is_object()) {
    throw InputError("expected a JSON object, but found {}; {}", row.type_name(), kRowForms);
  }
  return row;
}

// Tables exported to JSON give every row every column, with null where it has no value.
bool has(const Json& row, const char* key) { return row.contains(key) && !row[key].is_null(); }

[[noreturn]] void refuse_keys(const Json& row) {
  if (has(row, "conversations")) {
    throw InputError(
        R"(this is the ShareGPT form; rename "conversations" to "messages", "from" to "role" and )"
        R"("value" to "content", with the roles "user" and "assistant")");
  }
  if (has(row, "instruction") && has(row, "output")) {
    throw InputError(
        R"(this is the Alpaca form; join "instruction" and "input" into "prompt", and rename )"
        R"("output" to "completion")");
  }
  std::vector<std::string> keys;
  for (const auto& [key, value] : row.items()) {
    keys.push_back(fmt::format("{:?}{}", key, value.is_null() ? " (null)" : ""));
  }
  throw InputError("{}, but this one has {}; rename its keys or remove it", kRowForms,
                   keys.empty() ? "no keys" : fmt::to_string(fmt::join(keys, ", ")));
}

EncodedRow encode_text(const Json& text, const TextEncoder& encoder) {
  if (!text.is_string()) throw InputError("\"text\" must be a string, not {}", text.type_name());
  return {encoder.encode_document(text.get_ref<const std::string&>()), {}};
}

// The two are tokenized as the one text that they form. A token across the join is trained.
EncodedRow encode_completion(const std::string& prompt, const std::string& completion,
                             const TextEncoder& encoder) {
  const Encoding text = encoder.tokenizer().encode_with_offsets(prompt + completion, {});
  if (completion.empty() || text.ids.empty()) {
    throw InputError("\"completion\" is empty, so there is nothing to train; remove the row");
  }
  EncodedRow row{encoder.opening(), std::vector<bool>(encoder.opening().size(), false)};
  row.ids.insert(row.ids.end(), text.ids.begin(), text.ids.end());
  for (const Range bytes : text.bytes) row.trained.push_back(bytes.end > std::ssize(prompt));
  for (const TokenId id : encoder.closing(text.ids.back())) row.ids.push_back(id);
  row.trained.resize(row.ids.size(), true);
  return row;
}

void check_messages(const Json& messages) {
  if (!messages.is_array()) {
    throw InputError(R"("messages" must be a list of objects with "role" and "content", not {})",
                     messages.type_name());
  }
  for (const Json& message : messages) {
    if (has(message, "from") && !has(message, "role")) {
      throw InputError(R"(a message has ShareGPT's keys; rename "from" to "role" and "value" to )"
                       R"("content", with the roles "user" and "assistant")");
    }
    if (has(message, "weight") && message["weight"] != 1) {
      throw InputError(
          R"(a message's "weight" is not supported; put the turns that are not to be trained in )"
          R"("prompt" and the rest in "completion", both as lists of messages)");
    }
  }
}

EncodedRow encode_messages(const Json& row, const Json& messages, const TextEncoder& encoder) {
  check_messages(messages);
  Json conversation = {{"messages", messages}};
  for (const char* key : {"tools", "chat_template_kwargs"}) {
    if (has(row, key)) conversation[key] = row[key];
  }
  ChatEncoding chat = encoder.chat_template().encode(conversation, /*add_generation_prompt=*/false);
  return {std::move(chat.ids), std::move(chat.from_assistant)};
}

int64_t count_turns(const std::vector<bool>& trained) {
  int64_t turns = 0;
  for (size_t index = 0; index < trained.size(); ++index) {
    if (trained[index] && (index == 0 || !trained[index - 1])) ++turns;
  }
  return turns;
}

// A template may write a turn differently once others follow it, so the prompt's turns are found
// in the whole conversation by their number, not by their length.
EncodedRow encode_continued_messages(const Json& row, const TextEncoder& encoder) {
  const Json& prompt = row["prompt"];
  Json messages = prompt;
  messages.insert(messages.end(), row["completion"].begin(), row["completion"].end());
  EncodedRow whole = encode_messages(row, messages, encoder);
  const auto from_assistant = [](const Json& message) {
    return has(message, "role") && message["role"] == "assistant";
  };
  if (std::none_of(prompt.begin(), prompt.end(), from_assistant)) return whole;
  auto prompt_end = whole.trained.begin();
  for (int64_t turns = count_turns(encode_messages(row, prompt, encoder).trained); turns > 0;
       --turns) {
    prompt_end = std::find(prompt_end, whole.trained.end(), true);
    prompt_end = std::find(prompt_end, whole.trained.end(), false);
  }
  std::fill(whole.trained.begin(), prompt_end, false);
  return whole;
}

EncodedRow encode_example(const Json& row, const TextEncoder& encoder) {
  if (has(row, "messages")) return encode_messages(row, row["messages"], encoder);
  const Json& prompt = row["prompt"];
  const Json& completion = row["completion"];
  if (prompt.is_array() && completion.is_array()) return encode_continued_messages(row, encoder);
  if (prompt.is_string() && completion.is_string()) {
    return encode_completion(prompt.get<std::string>(), completion.get<std::string>(), encoder);
  }
  throw InputError(
      R"("prompt" and "completion" must be two strings or two lists of messages, not {} and {})",
      prompt.type_name(), completion.type_name());
}

}  // namespace

EncodedRow encode_row(std::string_view line, const TextEncoder& encoder) {
  const Json row = parse_row(line);
  if (has(row, "messages") || (has(row, "prompt") && has(row, "completion"))) {
    EncodedRow example = encode_example(row, encoder);
    // Nothing comes before the first token to predict it from.
    if (!example.trained.empty()) example.trained.front() = false;
    if (count_turns(example.trained) == 0) {
      throw InputError(
          R"(there is nothing to train; add a reply with the role "assistant" or remove the row)");
    }
    return example;
  }
  if (has(row, "text")) return encode_text(row["text"], encoder);
  refuse_keys(row);
}

}  // namespace shardwright
