#pragma once

#include <algorithm>
#include <span>
#include <string>

#include "base/range.h"
#include "data/dataset.h"
#include "files/checksum.h"

namespace shardwright {

inline uint64_t checksum_of(const Sample& sample, uint64_t seed) {
  const uint64_t lengths = checksum<int64_t>(sample.document_lengths, seed);
  return checksum<TokenId>(sample.tokens, checksum<TokenId>(sample.targets, lengths));
}

/// The number of samples, and a checksum of up to a thousand from all over the dataset.
inline std::string fingerprint(const Dataset& data) {
  const int64_t taken = std::min<int64_t>(data.size(), 1000);
  uint64_t sum = 0;
  for (int64_t index = 0; index < taken; ++index) {
    sum = checksum_of(data.sample(even_part(data.size(), taken, index).begin), sum);
  }
  return std::to_string(data.size()) + " samples with checksum " + std::to_string(sum >> 32);
}

}  // namespace shardwright
