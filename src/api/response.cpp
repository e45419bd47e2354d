#include "api/response.h"

#include <nlohmann/json.hpp>

#include <ctime>

#include "launch/net/token.h"
#include "text/tokenizer/utf8.h"

namespace shardwright {
namespace {

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json describe_token(const ServedModel& model, Scored scored) {
  const std::string text = spell(model.tokenizer, scored.token);
  const bool is_whole = text.find(tokenizer::kReplacementCharacter) == std::string::npos;
  return {{"token", text},
          {"logprob", scored.score},
          {"bytes", is_whole ? Json(std::vector<uint8_t>(text.begin(), text.end())) : Json()}};
}

Json chat_scores(const ServedModel& model, const std::vector<Delta::Token>& tokens) {
  Json content = Json::array();
  for (const Delta::Token& token : tokens) {
    Json entry = describe_token(model, {token.drawn.token, token.drawn.log_probability});
    Json& alternatives = entry["top_logprobs"] = Json::array();
    for (const Scored other : token.drawn.alternatives) {
      alternatives.push_back(describe_token(model, other));
    }
    content.push_back(std::move(entry));
  }
  return {{"content", std::move(content)}};
}

Json completion_scores(const ServedModel& model, const std::vector<Delta::Token>& tokens) {
  Json scores;
  for (const char* key : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) {
    scores[key] = Json::array();
  }
  for (const auto& [drawn, offset, has_score] : tokens) {
    const std::string text = spell(model.tokenizer, drawn.token);
    Json alternatives;
    for (const auto [token, score] : drawn.alternatives) {
      alternatives.emplace(spell(model.tokenizer, token), score);
    }
    if (has_score) alternatives.emplace(text, drawn.log_probability);
    scores["tokens"].push_back(text);
    scores["token_logprobs"].push_back(has_score ? Json(drawn.log_probability) : Json());
    scores["top_logprobs"].push_back(std::move(alternatives));
    scores["text_offset"].push_back(offset);
  }
  return scores;
}

Json describe_message(const Delta& delta, bool streams) {
  const auto& [reasoning, content, calls] = delta.reply;
  Json message = Json::object();
  if (!streams) message = {{"role", "assistant"}, {"content", calls.empty() ? Json("") : Json()}};
  if (!content.empty()) message["content"] = content;
  if (!reasoning.empty()) message["reasoning_content"] = reasoning;
  for (int64_t index = 0; index < std::ssize(calls); ++index) {
    // Mistral's template takes only ids of nine letters and digits.
    Json call = {
        {"id", random_name(9)},
        {"type", "function"},
        {"function", {{"name", calls[index].name}, {"arguments", calls[index].arguments}}}};
    if (streams) call["index"] = delta.calls_before + index;
    message["tool_calls"].push_back(std::move(call));
  }
  return message;
}

}  // namespace

std::string to_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string server_sent_event(const std::string& data) { return "data: " + data + "\n\n"; }

std::string error_body(const ApiError& error) {
  return to_text({{"error",
                   {{"message", error.what()},
                    {"type", error.status >= 500 ? "server_error" : "invalid_request_error"},
                    {"param", text_or_null(error.param)},
                    {"code", text_or_null(error.code)}}}});
}

Response::Response(Request request, const ServedModel& model, Service& service)
    : request_(std::move(request)),
      model_(model),
      id_((request_.is_chat ? "chatcmpl-" : "cmpl-") + random_name(24)),
      created_(std::time(nullptr)),
      stream_(service.submit(request_.prompts)) {
  for (const Prompt& prompt : request_.prompts) {
    if (choices_.size() % request_.choices_for_a_prompt == 0)
      prompt_tokens_ += std::ssize(prompt.tokens);
    choices_.emplace_back(request_, prompt, model);
  }
}

bool Response::is_finished() const { return std::ranges::all_of(choices_, &Choice::is_finished); }

void Response::advance(double seconds) {
  for (const Event& event : stream_->take(seconds)) {
    Choice& choice = choices_[event.choice];
    if (event.finish == Finish::failure && !choice.is_finished()) {
      throw Unavailable("{}", event.failure);
    }
    choice.add(event);
    if (choice.is_finished()) stream_->cancel(event.choice);
  }
}

Json Response::envelope() const {
  const char* chat = request_.streams ? "chat.completion.chunk" : "chat.completion";
  return {{"id", id_},
          {"object", request_.is_chat ? chat : "text_completion"},
          {"created", created_},
          {"model", model_.name},
          {"choices", Json::array()}};
}

Json Response::describe(int index, const Delta& delta) const {
  Json choice = {{"index", index}};
  if (request_.is_chat) {
    choice[request_.streams ? "delta" : "message"] = describe_message(delta, request_.streams);
  } else {
    choice["text"] = delta.reply.content;
  }
  const bool has_scores = request_.prompts[index].sampling.alternatives >= 0;
  const auto scores = request_.is_chat ? chat_scores : completion_scores;
  choice["logprobs"] = has_scores ? scores(model_, delta.scored) : Json();
  choice["finish_reason"] = text_or_null(delta.finish_reason);
  if (request_.returns_token_ids) choice["token_ids"] = delta.generated;
  return choice;
}

Json Response::usage() const {
  int64_t generated = 0;
  int64_t reused = 0;
  for (size_t index = 0; index < choices_.size(); ++index) {
    generated += choices_[index].generated_tokens();
    if (index % request_.choices_for_a_prompt == 0) reused += choices_[index].reused_tokens();
  }
  return {{"prompt_tokens", prompt_tokens_},
          {"completion_tokens", generated},
          {"total_tokens", prompt_tokens_ + generated},
          {"prompt_tokens_details", {{"cached_tokens", reused}}}};
}

std::string Response::take_events() {
  std::string events;
  const auto send = [&](Json choice) {
    Json chunk = envelope();
    chunk["choices"].push_back(std::move(choice));
    events += server_sent_event(to_text(chunk));
  };
  const bool opens = request_.is_chat && !std::exchange(has_opened_, true);
  for (int index = 0; index < std::ssize(choices_); ++index) {
    if (opens) {
      send({{"index", index},
            {"delta", {{"role", "assistant"}, {"content", ""}}},
            {"finish_reason", nullptr}});
    }
    const Delta& unsent = choices_[index].unsent();
    if (unsent.has_text() || !unsent.finish_reason.empty()) {
      send(describe(index, choices_[index].take()));
    }
  }
  if (!is_finished()) return events;
  if (request_.streams_usage) {
    Json chunk = envelope();
    chunk["usage"] = usage();
    events += server_sent_event(to_text(chunk));
  }
  return events + server_sent_event("[DONE]");
}

std::string Response::take_whole() {
  Json whole = envelope();
  for (int index = 0; index < std::ssize(choices_); ++index) {
    whole["choices"].push_back(describe(index, choices_[index].take()));
  }
  whole["usage"] = usage();
  return to_text(whole);
}

}  // namespace shardwright
