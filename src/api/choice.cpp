#include "api/choice.h"

#include <algorithm>
#include <utility>

namespace shardwright {

Choice::Choice(const Request& request, const Prompt& prompt, const ServedModel& model)
    : parser_(request.is_chat ? std::optional(ReplyParser(request.reply)) : std::nullopt),
      text_(model.tokenizer,
            request.is_chat || prompt.tokens.empty() ? std::nullopt
                                                     : std::optional(prompt.tokens.back()),
            request.stops, parser_ ? parser_->markers() : std::vector<std::string>()),
      reports_scores_(prompt.sampling.alternatives >= 0),
      allows_several_calls_(request.allows_several_calls) {
  if (request.echoes && !prompt.tokens.empty()) echo(prompt, model);
}

void Choice::echo(const Prompt& prompt, const ServedModel& model) {
  TextStream text(model.tokenizer, std::nullopt);
  for (const TokenId token : prompt.tokens) {
    prompt_offsets_.push_back(characters_);
    write(text.add(token), false);
  }
  write(text.finish(), false);
  std::ranges::reverse(prompt_offsets_);
  prompt_offsets_.pop_back();
  if (reports_scores_) delta_.scored.push_back({{prompt.tokens.front()}, 0, false});
}

void Choice::add(const Event& event) {
  if (is_finished_) return;
  reused_tokens_ = event.reused_tokens;
  if (event.is_of_prompt) {
    delta_.scored.push_back({event.drawn, prompt_offsets_.back()});
    prompt_offsets_.pop_back();
  } else if (event.drawn.token != kNoToken) {
    ++generated_tokens_;
    delta_.generated.push_back(event.drawn.token);
    if (event.finish != Finish::stop) {
      if (reports_scores_) delta_.scored.push_back({event.drawn, characters_});
      write(text_.add(event.drawn.token), false);
    }
  }
  if (text_.has_stopped() || (calls_ > 0 && !allows_several_calls_)) {
    finish(Finish::stop);
  } else if (event.finish != Finish::not_yet) {
    finish(event.finish);
  }
}

void Choice::write(const std::string& text, bool is_last) {
  characters_ += std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
  ReplyPart part = parser_ ? parser_->add(text, is_last) : ReplyPart{.content = text};
  delta_.reply.content += part.content;
  delta_.reply.reasoning += part.reasoning;
  for (ToolCall& call : part.calls) {
    if (calls_ > 0 && !allows_several_calls_) break;
    delta_.reply.calls.push_back(std::move(call));
    ++calls_;
  }
}

void Choice::finish(Finish how) {
  if (calls_ == 0 || allows_several_calls_) write(text_.finish(), true);
  is_finished_ = true;
  delta_.finish_reason = how == Finish::length ? "length" : calls_ > 0 ? "tool_calls" : "stop";
}

Delta Choice::take() { return std::exchange(delta_, {.calls_before = calls_}); }

}  // namespace shardwright
