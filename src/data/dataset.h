#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "text/token.h"

namespace shardwright {

/// The target of a position that is not trained.
constexpr TokenId kNoTarget = -1;

/// One training sequence. It is never padded, so it may be shorter than the sequence length.
struct Sample {
  std::vector<TokenId> tokens;
  std::vector<TokenId> targets;  ///< For each token, the one to predict there, or kNoTarget.
  /// The runs of `tokens` that attend only within themselves; each starts at position 0.
  std::vector<int64_t> document_lengths;

  int64_t trained_tokens() const {
    return std::ssize(targets) - std::ranges::count(targets, kNoTarget);
  }
};

/// Samples by index. A dataset is immutable and holds no thread, so ranks inherit it across fork.
class Dataset {
 public:
  virtual ~Dataset() = default;
  virtual int64_t size() const = 0;
  virtual Sample sample(int64_t index) const = 0;
};

}  // namespace shardwright
