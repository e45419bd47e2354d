#include "serve/sequence.h"

#include <algorithm>

namespace shardwright {

Sequence::Sequence(Prompt prompt, int64_t context, std::function<void(Event)> tell)
    : prompt_(std::move(prompt)),
      prompt_size_(size()),
      final_size_(std::min(context, prompt_size_ + prompt_.max_tokens)),
      scored_(prompt_.is_scored ? 1 : prompt_size_),
      tell_(std::move(tell)) {
  if (prompt_.sampling.repetition_penalty != 1) {
    for (const TokenId token : tokens()) generated_[token] = 0;
  }
  if (size() == final_size_ && !is_being_scored()) this->tell({.finish = Finish::length});
}

std::span<const TokenId> Sequence::reusable() const {
  return std::span(tokens()).first((is_being_scored() ? scored_ : size()) - 1);
}

std::optional<Draw> Sequence::draw_after(int64_t position) const {
  Draw draw{.position = position + 1, .sampling = prompt_.sampling};
  if (Range{scored_, prompt_size_}.contains(draw.position)) {
    draw.given = tokens()[draw.position];
    return draw;
  }
  if (draw.position < size() || size() == final_size_) return std::nullopt;
  draw.bias = prompt_.bias;
  for (const auto [token, count] : generated_) draw.history.push_back({token, count});
  return draw;
}

void Sequence::accept(int64_t position, Drawn drawn) {
  if (is_over() || position != (is_being_scored() ? scored_ : size())) return;
  const TokenId token = drawn.token;
  if (token == kNoToken) return fail("the logits are not finite; the weights may be damaged");
  Event event{.drawn = std::move(drawn), .is_of_prompt = is_being_scored()};
  if (event.is_of_prompt) {
    ++scored_;
  } else {
    prompt_.tokens.push_back(token);
    if (prompt_.sampling.has_penalties()) ++generated_[token];
    if (std::ranges::count(prompt_.stop_tokens, token) > 0) event.finish = Finish::stop;
  }
  if (event.finish == Finish::not_yet && size() == final_size_ && !is_being_scored()) {
    event.finish = Finish::length;
  }
  tell(std::move(event));
}

void Sequence::fail(std::string reason) {
  if (!is_over()) tell({.finish = Finish::failure, .failure = std::move(reason)});
}

void Sequence::tell(Event event) {
  if (event.finish != Finish::not_yet) is_over_ = true;
  event.reused_tokens = reused_tokens.value_or(0);
  tell_(std::move(event));
}

}  // namespace shardwright
