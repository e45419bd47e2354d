#pragma once

#include <span>
#include <tuple>
#include <vector>

#include "text/token.h"

namespace shardwright {

struct Scored {
  TokenId token = 0;
  float score = 0;
};

/// Applied in this order: the bias, the penalties, temperature, top-k, top-p, min-p.
struct Sampling {
  float temperature = 1;  ///< 0 is greedy.
  int64_t top_k = 0;      ///< 0 is off.
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;  ///< Counts the prompt too, as in transformers.
  float presence_penalty = 0;
  float frequency_penalty = 0;
  uint64_t seed = 0;
  int alternatives = -1;  ///< How many likeliest tokens to report. Below 0, no log-probabilities.

  bool has_penalties() const {
    return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0;
  }
};

/// A token that a sequence holds, and how often it was generated.
struct Occurrence {
  TokenId token = 0;
  int32_t generated = 0;
};

constexpr TokenId kNoToken = -1;

/// All that decides one token besides its logits, so ranks keep no state for a request.
struct Draw {
  int64_t row = 0;           ///< Of the batch.
  int64_t position = 0;      ///< Of the new token. With the seed it gives the random number.
  TokenId given = kNoToken;  ///< Set for a prompt's token, which is only scored.
  Sampling sampling;
  std::vector<Scored> bias;
  std::vector<Occurrence> history;

  auto fields() { return std::tie(row, position, given, sampling, bias, history); }
};

/// Log-probabilities are the model's own, before any of the sampling settings.
struct Drawn {
  TokenId token = kNoToken;  ///< None if the logits were not finite.
  float log_probability = 0;
  std::vector<Scored> alternatives;

  auto fields() { return std::tie(token, log_probability, alternatives); }
};

Drawn draw_token(std::span<const float> logits, const Draw& draw);

}  // namespace shardwright
