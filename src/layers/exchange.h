#pragma once

#include "comm/rows.h"
#include "layers/context.h"
#include "ops/fp8.h"

namespace shardwright {

/// What tensor ranks do with a phase's last output. Each is the other's adjoint: they are f and g
/// in Megatron-LM (arXiv 1909.08053), and under sequence parallelism g and its bar (2205.05198).
enum class Exchange {
  none,
  /// Each rank will use every token, for its own heads or neurons. If it has them all already,
  /// nothing moves. Under sequence parallelism they are gathered.
  fan_out,
  /// Each rank has a partial sum. All get the whole sum, or under sequence parallelism its rows for
  /// their own tokens.
  sum,
};

/// What backward does with the gradient.
inline Exchange adjoint(Exchange exchange) {
  if (exchange == Exchange::none) return exchange;
  return exchange == Exchange::sum ? Exchange::fan_out : Exchange::sum;
}

inline bool communicates(Exchange exchange, bool splits_tokens) {
  return exchange == Exchange::sum || (exchange == Exchange::fan_out && splits_tokens);
}

inline Incoming gather_rows_in_fp8(Communicator& group, const at::Tensor& mine, int64_t rows) {
  Incoming all = gather_rows(group, pack_fp8(mine), rows);
  all.then = [type = mine.scalar_type()](const at::Tensor& sent) { return unpack_fp8(sent, type); };
  return all;
}

/// `for_products` says that only `context.products` will read the gathered rows.
inline Incoming start_exchange(const Context& context, Exchange exchange, const at::Tensor& rows,
                               bool for_products = false) {
  Communicator& group = context.tensor_group;
  if (!communicates(exchange, context.splits_tokens())) return {rows};
  if (exchange == Exchange::fan_out) {
    return for_products && context.strategy.fp8_communication
               ? gather_rows_in_fp8(group, rows, context.batch.size())
               : gather_rows(group, rows, context.batch.size());
  }
  return context.splits_tokens() ? sum_and_scatter_rows(group, rows)
                                 : Incoming{rows, group.all_reduce(rows)};
}

}  // namespace shardwright
