#include "serve/sampling.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/random.h"

namespace shardwright {
namespace {

using Logits = std::span<const float>;

constexpr float kNegligible = -30;  // As a power of e, against the likeliest token.

bool comes_first(const Scored& left, const Scored& right) {
  return left.score != right.score ? left.score > right.score : left.token < right.token;
}

// NaN if any is not finite. The lanes let the compiler use vectors.
float largest(Logits logits) {
  constexpr size_t kLanes = 8;
  std::array<float, kLanes> most;
  std::array<float, kLanes> zeros{};
  most.fill(logits[0]);
  const auto take = [&](size_t lane, float logit) {
    most[lane] = logit > most[lane] ? logit : most[lane];
    zeros[lane] += logit * 0;
  };
  size_t index = 0;
  for (; index + kLanes <= logits.size(); index += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) take(lane, logits[index + lane]);
  }
  for (; index < logits.size(); ++index) take(0, logits[index]);
  float result = std::ranges::max(most);
  for (const float zero : zeros) result += zero;
  return result;
}

std::vector<float> adjusted(Logits logits, const Draw& draw) {
  const Sampling& sampling = draw.sampling;
  std::vector<float> result(logits.begin(), logits.end());
  for (const auto [token, bias] : draw.bias) result[token] += bias;
  for (const auto [token, generated] : draw.history) {
    float& logit = result[token];
    logit = logit > 0 ? logit / sampling.repetition_penalty : logit * sampling.repetition_penalty;
    if (generated > 0) logit -= sampling.presence_penalty + generated * sampling.frequency_penalty;
  }
  return result;
}

double total_of(const std::vector<Scored>& candidates) {
  double total = 0;
  for (const Scored& candidate : candidates) total += candidate.score;
  return total;
}

void keep_first(std::vector<Scored>& candidates, int64_t count) {
  if (count >= std::ssize(candidates)) return;
  std::ranges::partial_sort(candidates, candidates.begin() + count, comes_first);
  candidates.resize(count);
}

void keep_nucleus(std::vector<Scored>& candidates, float share) {
  const double total = total_of(candidates);
  // Even together, tokens below this weigh less than what is cut, so they need no sorting.
  const double least = std::min(1.0, (1 - share) * total / std::ssize(candidates));
  std::erase_if(candidates, [&](const Scored& candidate) { return candidate.score < least; });
  std::ranges::sort(candidates, comes_first);
  size_t count = 1;
  for (double sum = candidates[0].score; count < candidates.size() && sum < share * total;) {
    sum += candidates[count++].score;
  }
  candidates.resize(count);
}

TokenId choose(Logits logits, float top, const Draw& draw) {
  const Sampling& sampling = draw.sampling;
  if (sampling.temperature == 0) return std::ranges::find(logits, top) - logits.begin();

  std::vector<Scored> candidates;  // The likeliest weighs 1.
  for (TokenId token = 0; token < std::ssize(logits); ++token) {
    const float power = (logits[token] - top) / sampling.temperature;
    if (power > kNegligible) candidates.push_back({token, std::exp(power)});
  }
  if (sampling.top_k > 0) keep_first(candidates, sampling.top_k);
  if (sampling.top_p < 1) keep_nucleus(candidates, sampling.top_p);
  std::erase_if(candidates, [&](const Scored& each) { return each.score < sampling.min_p; });

  const uint64_t bits = RandomStream(sampling.seed, "sampling").bits(draw.position);
  double rest = static_cast<double>(bits >> 11) * 0x1p-53 * total_of(candidates);
  for (const auto [token, weight] : candidates) {
    rest -= weight;
    if (rest < 0) return token;
  }
  return candidates.back().token;
}

void add_log_probabilities(Drawn& drawn, Logits logits, float top, int alternatives) {
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - top);
  const auto normalizer = static_cast<float>(top + std::log(total));
  drawn.log_probability = logits[drawn.token] - normalizer;
  if (alternatives == 0) return;
  std::vector<Scored> all(logits.size());
  for (TokenId token = 0; token < std::ssize(logits); ++token) {
    all[token] = {token, logits[token] - normalizer};
  }
  drawn.alternatives.resize(std::min<size_t>(alternatives, all.size()));
  std::ranges::partial_sort_copy(all, drawn.alternatives, comes_first);
}

}  // namespace

Drawn draw_token(Logits logits, const Draw& draw) {
  const float top = largest(logits);
  if (std::isnan(top)) return {};
  Drawn drawn{draw.given};
  if (draw.given == kNoToken && draw.bias.empty() && draw.history.empty()) {
    drawn.token = choose(logits, top, draw);
  } else if (draw.given == kNoToken) {
    const std::vector<float> changed = adjusted(logits, draw);
    const float changed_top = largest(changed);
    if (std::isnan(changed_top)) return {};
    drawn.token = choose(changed, changed_top, draw);
  }
  if (draw.sampling.alternatives >= 0) {
    add_log_probabilities(drawn, logits, top, draw.sampling.alternatives);
  }
  return drawn;
}

}  // namespace shardwright
