#pragma once

#include <vector>

#include "base/range.h"
#include "text/conversation.h"

namespace shardwright {

/// The bytes of `text`, which is `conversation` as `chat_template` renders it, that the assistant
/// would generate: each of its turns, from after the header through the end-of-turn token.
/// `end_tokens` are the places of the end-of-sequence token in `text`, in order.
/// Throws InputError where the template leaves that in doubt.
std::vector<Range> find_assistant_spans(const jinja::Template& chat_template,
                                        const Conversation& conversation, const jinja::Text& text,
                                        const std::vector<Range>& end_tokens);

}  // namespace shardwright
