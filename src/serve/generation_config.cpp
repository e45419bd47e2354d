#include "serve/generation_config.h"

#include <nlohmann/json.hpp>

#include <random>

#include "base/error.h"
#include "base/log.h"
#include "files/json.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

std::vector<TokenId> end_tokens(const Json& config, const fs::path& file) {
  Json ids = config.value("eos_token_id", Json());
  if (!ids.is_array()) ids = ids.is_null() ? Json::array() : Json::array({ids});
  if (!std::ranges::all_of(ids, &Json::is_number_integer)) {
    throw InputError("{}: eos_token_id must be a token's id, or a list of them", file.string());
  }
  return ids;
}

void warn_of_unapplied(const Json& config, const fs::path& file) {
  const Json neutral = {{"num_beams", 1},          {"no_repeat_ngram_size", 0},
                        {"typical_p", 1},          {"min_length", 0},
                        {"min_new_tokens", 0},     {"epsilon_cutoff", 0},
                        {"eta_cutoff", 0},         {"bad_words_ids", nullptr},
                        {"stop_strings", nullptr}, {"suppress_tokens", nullptr}};
  for (const auto& [key, value] : neutral.items()) {
    const Json given = config.value(key, Json());
    if (!given.is_null() && given != value)
      log_warning("{}: {} is not applied", file.string(), key);
  }
}

}  // namespace

Prompt read_generation_defaults(const fs::path& config_file,
                                const std::optional<Tokenizer>& tokenizer,
                                float usual_temperature) {
  const fs::path file = config_file.parent_path() / "generation_config.json";
  const Json config = fs::exists(file) ? read_json_object(file) : Json::object();
  const auto number = [&](const char* key, double otherwise, double least, double most) {
    const Json value = config.value(key, Json());
    if (value.is_null()) return otherwise;
    if (value.is_number() && value >= least && value <= most) return value.get<double>();
    throw InputError("{}: {} is {}, not a number from {} to {}", file.string(), key, value.dump(),
                     least, most);
  };
  warn_of_unapplied(config, file);
  const Json samples = config.value("do_sample", Json());
  if (!samples.is_null() && !samples.is_boolean()) {
    throw InputError("{}: do_sample is {}, not true or false", file.string(), samples.dump());
  }

  Prompt defaults;
  Sampling& sampling = defaults.sampling;
  sampling.temperature =
      samples == false ? 0 : number("temperature", samples == true ? 1 : usual_temperature, 0, 100);
  sampling.top_k = static_cast<int64_t>(number("top_k", 0, -1, INT32_MAX));
  sampling.top_p = number("top_p", 1, 0, 1);
  sampling.min_p = number("min_p", 0, 0, 1);
  sampling.repetition_penalty = number("repetition_penalty", 1, 0.01, 100);
  defaults.max_tokens = static_cast<int64_t>(number("max_new_tokens", INT32_MAX, 1, INT32_MAX));
  defaults.stop_tokens = end_tokens(config, file);
  if (defaults.stop_tokens.empty()) {
    defaults.stop_tokens = end_tokens(read_json_object(config_file), config_file);
  }
  // It is what ends a turn in training, though a base model's config may not list it.
  if (const auto id = tokenizer ? tokenizer->eos_id() : std::nullopt) {
    defaults.stop_tokens.push_back(*id);
  }
  return defaults;
}

uint64_t random_seed() {
  std::random_device source;
  return uint64_t{source()} << 32 | source();
}

}  // namespace shardwright
