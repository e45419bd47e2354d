#include "api/request.h"

#include <nlohmann/json.hpp>

#include <charconv>

#include "api/chat_prompt.h"
#include "base/random.h"
#include "serve/generation_config.h"
#include "serve/service.h"

namespace shardwright {
namespace {

constexpr int64_t kMostChoices = 128;
constexpr int64_t kMostAlternatives = 20;
constexpr int64_t kMostEchoedScores = 1 << 20;
constexpr size_t kMostStops = 64;
constexpr int64_t kLongestStop = 1024;

std::vector<Scored> read_bias(RequestFields& fields) {
  const Json& bias = fields.take("logit_bias");
  std::vector<Scored> entries;
  if (bias.is_null()) return entries;
  constexpr std::string_view kRule = "must map token ids to numbers from -100 to 100";
  if (!bias.is_object()) fields.refuse("logit_bias", kRule);
  for (const auto& [key, value] : bias.items()) {
    TokenId token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (error != std::errc() || end != key.data() + key.size() || !value.is_number() ||
        std::abs(value.get<double>()) > 100) {
      fields.refuse("logit_bias", kRule);
    }
    entries.push_back({token, value});
  }
  return entries;
}

Prompt read_settings(RequestFields& fields, Prompt prompt) {
  Sampling& sampling = prompt.sampling;
  const auto read = [&](const char* name, float& value, double least, double most) {
    value = fields.number(name, least, most).value_or(value);
  };
  read("temperature", sampling.temperature, 0, 2);
  read("top_p", sampling.top_p, 0, 1);
  read("min_p", sampling.min_p, 0, 1);
  read("repetition_penalty", sampling.repetition_penalty, 0.01, 100);
  read("presence_penalty", sampling.presence_penalty, -2, 2);
  read("frequency_penalty", sampling.frequency_penalty, -2, 2);
  sampling.top_k = fields.integer("top_k", -1, INT32_MAX).value_or(sampling.top_k);
  const auto seed = fields.integer("seed", INT64_MIN, INT64_MAX);
  sampling.seed = seed ? *seed : random_seed();
  prompt.bias = read_bias(fields);
  if (fields.flag("ignore_eos").value_or(false)) prompt.stop_tokens.clear();
  return prompt;
}

std::vector<std::string> read_stops(RequestFields& fields) {
  Json stops = fields.take("stop");
  if (!stops.is_array()) stops = stops.is_null() ? Json::array() : Json::array({stops});
  const auto is_stop = [](const Json& stop) {
    return stop.is_string() &&
           Range{1, kLongestStop + 1}.contains(std::ssize(stop.get<std::string>()));
  };
  if (stops.size() <= kMostStops && std::ranges::all_of(stops, is_stop)) return stops;
  fields.refuse("stop", fmt::format("must be a string of 1 to {} bytes, or a list of up to {}",
                                    kLongestStop, kMostStops));
}

Request read_shared_fields(RequestFields& fields, const ServedModel& model) {
  if (const auto name = fields.text("model"); name && *name != model.name) {
    throw ApiError(404,
                   fmt::format("the model {:?} is not served here; {:?} is", *name, model.name),
                   "model", "model_not_found");
  }
  Request request{.choices_for_a_prompt = fields.integer("n", 1, kMostChoices).value_or(1),
                  .stops = read_stops(fields),
                  .streams = fields.flag("stream").value_or(false),
                  .returns_token_ids = fields.flag("return_token_ids").value_or(false)};
  if (const Json& options = fields.take("stream_options"); !options.is_null()) {
    if (!options.is_object() || !request.streams) {
      fields.refuse("stream_options", "must be an object, and needs stream");
    }
    RequestFields inner(options, "stream_options.");
    request.streams_usage = inner.flag("include_usage").value_or(false);
    inner.allow_only("include_obfuscation", false);
    inner.refuse_others();
  }
  // Labels for the caller's own records, which ask nothing of the model.
  for (const char* name : {"user", "metadata", "safety_identifier", "prompt_cache_key"}) {
    fields.take(name);
  }
  return request;
}

void add_choices(Request& request, Prompt prompt, std::vector<TokenId> tokens,
                 const ServedModel& model) {
  check_length(std::ssize(tokens), model.context);  // Before it is copied.
  const RandomStream seeds(prompt.sampling.seed, "choices");
  prompt.tokens = std::move(tokens);
  for (int64_t choice = 0; choice < request.choices_for_a_prompt; ++choice) {
    if (choice > 0) prompt.sampling.seed = seeds.bits(choice);
    request.prompts.push_back(prompt);
  }
}

bool is_token_list(const Json& value) {
  return value.is_array() && std::ranges::all_of(value, [](const Json& id) {
           return id.is_number_unsigned() && id.get<uint64_t>() <= INT32_MAX;
         });
}

std::vector<TokenId> read_prompt(const RequestFields& fields, const Json& prompt,
                                 const ServedModel& model) {
  if (is_token_list(prompt)) return prompt;
  if (!prompt.is_string()) {
    fields.refuse("prompt", "must be a string, a list of token ids, or a list of either");
  }
  if (!model.tokenizer) fields.refuse("prompt", "must be token ids: this model has no tokenizer");
  return model.tokenizer->encode(prompt.get_ref<const std::string&>(), /*add_special_tokens=*/true);
}

}  // namespace

Request read_chat_request(const Json& body, const ServedModel& model) {
  RequestFields fields(body);
  Request request = read_shared_fields(fields, model);
  request.is_chat = true;
  Prompt settings = read_settings(fields, model.defaults);
  for (const char* name : {"max_tokens", "max_completion_tokens"}) {
    settings.max_tokens = fields.integer(name, 1, INT32_MAX).value_or(settings.max_tokens);
  }
  const auto alternatives = fields.integer("top_logprobs", 0, kMostAlternatives);
  if (fields.flag("logprobs").value_or(false)) {
    settings.sampling.alternatives = static_cast<int>(alternatives.value_or(0));
  } else if (alternatives > 0) {
    fields.refuse("top_logprobs", "needs logprobs to be true");
  }
  // Llama's template would refuse a history that has two calls in one turn.
  request.allows_several_calls =
      fields.flag("parallel_tool_calls").value_or(true) && model.tool_form != ToolForm::llama;
  fields.allow_only("response_format", {{"type", "text"}});
  fields.allow_only("modalities", Json::array({"text"}));
  fields.allow_only("store", false);
  ChatPrompt chat = read_chat_prompt(fields, model);
  fields.refuse_others();
  request.reply = std::move(chat.reply);
  add_choices(request, std::move(settings), std::move(chat.tokens), model);
  return request;
}

Request read_completion_request(const Json& body, const ServedModel& model) {
  RequestFields fields(body);
  Request request = read_shared_fields(fields, model);
  Prompt settings = read_settings(fields, model.defaults);
  settings.max_tokens =
      fields.integer("max_tokens", 0, INT32_MAX)
          .value_or(settings.max_tokens == Prompt().max_tokens ? 16 : settings.max_tokens);
  settings.sampling.alternatives =
      static_cast<int>(fields.integer("logprobs", 0, kMostAlternatives).value_or(-1));
  request.echoes = fields.flag("echo").value_or(false);
  settings.is_scored = request.echoes && settings.sampling.alternatives >= 0;
  fields.allow_only("best_of", request.choices_for_a_prompt);
  fields.allow_only("suffix", "");
  const Json& given = fields.take("prompt");
  fields.refuse_others();

  const Json prompts = given.is_array() && !is_token_list(given) ? given : Json::array({given});
  if (std::ssize(prompts) * request.choices_for_a_prompt > kMostChoices) {
    fields.refuse("prompt", fmt::format("and n make more than {} choices", kMostChoices));
  }
  for (const Json& prompt : prompts)
    add_choices(request, settings, read_prompt(fields, prompt, model), model);
  int64_t scores = 0;
  for (const Prompt& prompt : request.prompts) {
    if (prompt.is_scored) scores += std::ssize(prompt.tokens) * (1 + prompt.sampling.alternatives);
  }
  if (scores > kMostEchoedScores) {
    fields.refuse("echo", fmt::format("would report more than {} logprobs; ask for fewer at once",
                                      kMostEchoedScores));
  }
  return request;
}

}  // namespace shardwright
