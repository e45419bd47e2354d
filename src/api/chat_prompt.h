#pragma once

#include "api/request.h"

namespace shardwright {

struct ChatPrompt {
  std::vector<TokenId> tokens;
  ReplyParser::Settings reply;
};

/// Puts a request's messages, tools and template settings through the model's template.
ChatPrompt read_chat_prompt(RequestFields& fields, const ServedModel& model);

}  // namespace shardwright
