#include <ATen/ops/arange.h>

#include <cmath>

#include "ops/kernels.h"
#include "ops/upload.h"

namespace shardwright {
namespace {

using at::Tensor;

constexpr int64_t kQueriesAtOnce = 256;  // Keeps the scores linear in a document's length.

// [rows, heads * size] as [heads, rows, size].
Tensor by_head(const Tensor& rows, int64_t head_size) {
  return rows.unflatten(1, {-1, head_size}).transpose(0, 1);
}

Tensor rows_of(const Tensor& heads, Range rows) { return heads.slice(1, rows.begin, rows.end); }

// Queries, and for each query head its own copy of the keys and values.
struct Heads {
  Tensor kv_head_of;
  Tensor queries;
  Tensor keys;
  Tensor values;

  Heads(const Tensor& qkv, const AttentionForm& form)
      : kv_head_of(upload(form.kv_head_of, qkv.device())) {
    const auto parts = by_head(qkv, form.head_size)
                           .split_with_sizes({form.heads(), form.kv_heads(), form.kv_heads()});
    queries = parts[0];
    keys = parts[1].index_select(0, kv_head_of);
    values = parts[2].index_select(0, kv_head_of);
  }
};

// Calls `visit(queries, keys, scores)` for runs of queries and all the keys that they can see.
template <typename Visit>
void for_each_block(const Heads& heads, const AttentionForm& form, Visit visit) {
  const auto indices = [&](Range rows) {
    return at::arange(rows.begin, rows.end, heads.kv_head_of.options());
  };
  for (const Range document : form.documents) {
    for (int64_t first = document.begin; first < document.end; first += kQueriesAtOnce) {
      const Range queries{first, std::min(document.end, first + kQueriesAtOnce)};
      const Range keys{std::max(document.begin, first - form.window + 1), queries.end};
      const Tensor distance = indices(queries).unsqueeze(1).sub(indices(keys));
      const Tensor scores = rows_of(heads.queries, queries).bmm(rows_of(heads.keys, keys).mT());
      scores.mul_(form.scale)
          .masked_fill_(distance.lt(0).logical_or(distance.ge(form.window)), -INFINITY);
      visit(queries, keys, scores);
    }
  }
}

}  // namespace

Kernels::Attended Kernels::attend(const Tensor& qkv, const AttentionForm& form) const {
  const Heads heads(qkv, form);
  Attended attended{qkv.new_empty({qkv.size(0), form.heads() * form.head_size}),
                    qkv.new_empty({form.heads(), qkv.size(0)})};
  for_each_block(heads, form, [&](Range queries, Range keys, const Tensor& scores) {
    rows_of(attended.log_sum_exp, queries).copy_(scores.logsumexp(-1));
    rows_of(by_head(attended.output, form.head_size), queries)
        .copy_(scores.softmax(-1).bmm(rows_of(heads.values, keys)));
  });
  return attended;
}

Tensor Kernels::attend_backward(const Tensor& gradient, const Tensor& qkv, const Attended& attended,
                                const AttentionForm& form) const {
  const Heads heads(qkv, form);
  const Tensor upstream = by_head(gradient, form.head_size);
  const Tensor mean_pull = upstream.mul(by_head(attended.output, form.head_size)).sum(-1, true);
  Tensor result = qkv.new_zeros(qkv.sizes());
  const auto parts = by_head(result, form.head_size)
                         .split_with_sizes({form.heads(), form.kv_heads(), form.kv_heads()});

  for_each_block(heads, form, [&](Range queries, Range keys, const Tensor& scores) {
    const Tensor weights = scores.sub_(rows_of(attended.log_sum_exp, queries).unsqueeze(2)).exp_();
    const Tensor pull = rows_of(upstream, queries).bmm(rows_of(heads.values, keys).mT());
    const Tensor slopes = pull.sub_(rows_of(mean_pull, queries)).mul_(weights).mul_(form.scale);
    rows_of(parts[0], queries).copy_(slopes.bmm(rows_of(heads.keys, keys)));
    rows_of(parts[1], keys)
        .index_add_(0, heads.kv_head_of, slopes.mT().bmm(rows_of(heads.queries, queries)));
    rows_of(parts[2], keys)
        .index_add_(0, heads.kv_head_of, weights.mT().bmm(rows_of(upstream, queries)));
  });
  return result;
}

}  // namespace shardwright
