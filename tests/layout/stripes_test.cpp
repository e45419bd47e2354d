#include "layout/stripes.h"

#include <gtest/gtest.h>

#include <set>

namespace shardwright {
namespace {

std::vector<Range> documents_of(const std::vector<int64_t>& lengths) {
  std::vector<Range> documents;
  documents.reserve(lengths.size());
  for (const int64_t length : lengths) {
    documents.push_back(Range{0, length}.shifted(documents.empty() ? 0 : documents.back().end));
  }
  return documents;
}

// Calls `visit(row, rows of keys)` for each query that causal attention under the mask computes.
template <typename Visit>
void for_each_query(const StripeMask& mask, Visit visit) {
  for (const Range document : mask.documents) {
    if (std::ranges::count(mask.blind_rows, document.begin) > 0) continue;
    for (int64_t row = document.begin; row < document.end; ++row) {
      visit(row,
            Range{std::max(document.begin, row - mask.window + 1), row + 1}.shifted(-mask.shift));
    }
  }
}

using TokenPairs = std::multiset<std::pair<int64_t, int64_t>>;

TokenPairs pairs_seen(const Stripes& stripes, std::span<const Range> documents, int64_t window) {
  TokenPairs pairs;
  for (int queries = 0; queries < stripes.count; ++queries) {
    for (int keys = 0; keys < stripes.count; ++keys) {
      const StripeMask mask = mask_between(stripes, queries, keys, documents, window);
      for_each_query(mask, [&](int64_t row, Range seen) {
        for (int64_t key = seen.begin; key < seen.end; ++key) {
          pairs.emplace(row * stripes.count + queries, key * stripes.count + keys);
        }
      });
    }
  }
  return pairs;
}

TEST(Stripes, SeeExactlyWhatTheWholeMaskAllows) {
  const std::vector<Range> documents = documents_of({1, 2, 13, 1, 1, 5, 8});
  for (const int64_t window : {1, 2, 3, 7, INT32_MAX}) {
    TokenPairs expected;
    for (const auto [begin, end] : documents) {
      for (int64_t query = begin; query < end; ++query) {
        for (int64_t key = query; key >= begin && query - key < window; --key) {
          expected.emplace(query, key);
        }
      }
    }
    for (const int count : {1, 2, 3, 4, 7, 40}) {
      EXPECT_EQ(pairs_seen({31, count}, documents, window), expected) << count << " " << window;
    }
  }
}

// At every turn, since ranks wait for each other at each.
TEST(Stripes, GiveEveryRankOfARingNearlyTheSameWork) {
  for (const auto& lengths : {std::vector<int64_t>{4096}, {3000, 17, 1, 900, 181}, {131071}}) {
    const std::vector<Range> documents = documents_of(lengths);
    for (const auto& [count, window] : {std::pair{2, INT32_MAX}, {3, 500}, {8, INT32_MAX}}) {
      for (int turn = 0; turn < count; ++turn) {
        std::vector<int64_t> work(count);
        for (int rank = 0; rank < count; ++rank) {
          for_each_query(mask_between({documents.back().end, count}, rank,
                                      (rank + count - turn) % count, documents, window),
                         [&](int64_t, Range keys) { work[rank] += keys.size(); });
        }
        EXPECT_LT(std::ranges::max(work), 1.02 * std::ranges::min(work));
      }
    }
  }
}

}  // namespace
}  // namespace shardwright
