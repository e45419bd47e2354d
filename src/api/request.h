#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/reply_parser.h"
#include "api/request_fields.h"
#include "serve/sequence.h"

namespace shardwright {

/// A model as the API sees it.
struct ServedModel {
  std::string name;
  std::optional<Tokenizer> tokenizer;
  std::optional<ChatTemplate> chat_template;
  std::optional<ToolForm> tool_form;
  Prompt defaults;
  int64_t context = 0;  ///< At most. Less may fit.
};

/// A checked request to either endpoint.
struct Request {
  bool is_chat = false;
  std::vector<Prompt> prompts;  ///< One for each choice.
  int64_t choices_for_a_prompt = 1;
  std::vector<std::string> stops;
  bool streams = false;
  bool streams_usage = false;
  bool returns_token_ids = false;
  bool echoes = false;
  ReplyParser::Settings reply;
  bool allows_several_calls = true;
};

// These throw ApiError or InputError.
Request read_chat_request(const Json& body, const ServedModel& model);
Request read_completion_request(const Json& body, const ServedModel& model);

}  // namespace shardwright
