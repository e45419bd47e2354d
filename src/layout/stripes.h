#pragma once

#include <span>
#include <vector>

#include "base/range.h"

namespace shardwright {

/// A microbatch's tokens, dealt out like cards: token i is row i / count of stripe i % count. So
/// every stripe has an equal part of every document, and of the causal triangle between any two
/// stripes, whatever the documents' lengths (Striped Attention, arXiv 2311.09431).
struct Stripes {
  int64_t tokens = 0;
  int count = 1;

  int64_t rows(int stripe) const { return rows_before(tokens, stripe); }
  /// How many of the stripe's rows hold earlier tokens than `token`.
  int64_t rows_before(int64_t token, int stripe) const {
    return even_part(token, count, stripe).size();
  }
  /// The tokens of a run of stripes, one stripe after another.
  std::vector<int64_t> tokens_of(Range stripes) const;
};

/// What one stripe's queries see of another's keys. Once the keys are moved down by `shift` rows,
/// that is ordinary causal attention within runs of rows, so it needs no kernel of its own.
struct StripeMask {
  int64_t shift = 0;
  int64_t window = 0;            ///< In rows. At 0 they see nothing.
  std::vector<Range> documents;  ///< They tile the queries.
  /// Queries that come before all these keys of their document. Each is given a document of its
  /// own, whose result must be dropped.
  std::vector<int64_t> blind_rows;
};

StripeMask mask_between(const Stripes& stripes, int queries, int keys,
                        std::span<const Range> documents, int64_t window);

}  // namespace shardwright
