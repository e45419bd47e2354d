#pragma once

#include "api/request.h"
#include "serve/text_stream.h"

namespace shardwright {

/// What a choice has gained since it was last sent.
struct Delta {
  struct Token {
    Drawn drawn;
    size_t offset = 0;      ///< In the choice's text, in characters.
    bool has_score = true;  ///< A prompt's first token has none.
  };

  ReplyPart reply;
  int64_t calls_before = 0;
  std::vector<Token> scored;
  std::vector<TokenId> generated;
  std::string finish_reason;

  bool has_text() const {
    return !reply.content.empty() || !reply.reasoning.empty() || !reply.calls.empty();
  }
};

/// One of a request's answers, as it grows from its sequence's events.
class Choice {
 public:
  Choice(const Request& request, const Prompt& prompt, const ServedModel& model);

  /// Ignores any after the end.
  void add(const Event& event);
  Delta take();
  const Delta& unsent() const { return delta_; }

  bool is_finished() const { return is_finished_; }
  int64_t generated_tokens() const { return generated_tokens_; }
  int64_t reused_tokens() const { return reused_tokens_; }

 private:
  void echo(const Prompt& prompt, const ServedModel& model);
  void write(const std::string& text, bool is_last);
  void finish(Finish how);

  std::optional<ReplyParser> parser_;
  TextStream text_;
  bool reports_scores_;
  bool allows_several_calls_;
  std::vector<size_t> prompt_offsets_;  // Of the tokens whose scores are still to come, reversed.
  size_t characters_ = 0;
  int64_t calls_ = 0;
  int64_t generated_tokens_ = 0;
  int64_t reused_tokens_ = 0;
  bool is_finished_ = false;
  Delta delta_;
};

}  // namespace shardwright
