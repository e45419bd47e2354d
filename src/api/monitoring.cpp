#include "api/monitoring.h"

#include <nlohmann/json.hpp>

#include "api/response.h"

namespace shardwright {

std::string describe_health(const Service::Status& status) {
  Json body = {{"status", status.trouble.empty() ? "ok" : "unavailable"}};
  if (!status.trouble.empty()) body["reason"] = status.trouble;
  for (size_t rank = 0; rank < status.ranks_ready.size(); ++rank) {
    body["ranks"].push_back({{"rank", rank}, {"ready", status.ranks_ready[rank]}});
  }
  return to_text(body);
}

std::string describe_model(const std::string& name, int64_t created,
                           const Service::Status& status) {
  Json body = {
      {"id", name}, {"object", "model"}, {"created", created}, {"owned_by", "shardwright"}};
  if (status.context > 0) body["max_model_len"] = status.context;
  return to_text(body);
}

std::string describe_metrics(const Service::Status& status,
                             const std::map<int, int64_t>& responses) {
  std::string text;
  const auto declare = [&](std::string_view name, std::string_view help) {
    text += fmt::format("# HELP shardwright_{0} {1}\n# TYPE shardwright_{0} {2}\n", name, help,
                        name.ends_with("_total") ? "counter" : "gauge");
  };
  const auto add = [&](std::string_view name, int64_t value, std::string_view help) {
    declare(name, help);
    text += fmt::format("shardwright_{} {}\n", name, value);
  };
  const auto& [trouble, ranks_ready, context, load, totals] = status;
  add("healthy", trouble.empty() ? 1 : 0, "Whether every rank is serving.");
  add("sequences_running", load.running, "Sequences that hold cache.");
  add("sequences_waiting", load.waiting, "Sequences in the queue.");
  add("cache_tokens", load.pages * kPageTokens, "What the caches of all replicas can hold.");
  add("cache_tokens_held", load.held_pages * kPageTokens, "What running sequences hold of that.");
  add("steps_total", totals.steps, "Passes over a batch.");
  add("prompt_tokens_total", totals.prompt_tokens, "Tokens of admitted prompts.");
  add("prompt_tokens_cached_total", totals.reused_tokens, "Those that came from the cache.");
  add("generated_tokens_total", totals.generated_tokens, "Tokens generated.");
  add("preemptions_total", totals.preemptions,
      "Sequences sent back to the queue for lack of cache.");
  declare("http_responses_total", "Responses, by status.");
  for (const auto& [code, count] : responses) {
    text += fmt::format("shardwright_http_responses_total{{status=\"{}\"}} {}\n", code, count);
  }
  return text;
}

}  // namespace shardwright
