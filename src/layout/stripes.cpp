#include "layout/stripes.h"

namespace shardwright {

std::vector<int64_t> Stripes::tokens_of(Range stripes) const {
  std::vector<int64_t> chosen;
  for (int64_t stripe = stripes.begin; stripe < stripes.end; ++stripe) {
    for (int64_t token = stripe; token < tokens; token += count) chosen.push_back(token);
  }
  return chosen;
}

StripeMask mask_between(const Stripes& stripes, int queries, int keys,
                        std::span<const Range> documents, int64_t window) {
  StripeMask mask{.shift = keys > queries ? 1 : 0};
  const int64_t nearest = queries - keys + mask.shift * stripes.count;  // In tokens.
  if (nearest >= window) return mask;
  mask.window = divide_up(window - nearest, stripes.count);
  for (const Range document : documents) {
    const int64_t end = stripes.rows_before(document.end, queries);
    const int64_t first_key = stripes.rows_before(document.begin, keys) + mask.shift;
    int64_t begin = stripes.rows_before(document.begin, queries);
    if (begin < first_key && begin < end) {
      mask.blind_rows.push_back(begin);
      mask.documents.push_back({begin, begin + 1});
      ++begin;
    }
    if (begin < end) mask.documents.push_back({begin, end});
  }
  return mask;
}

}  // namespace shardwright
