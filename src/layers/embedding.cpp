#include "layers/unit.h"

namespace shardwright {
namespace {

using at::Tensor;

// Looks `ids` up in a table of which this rank has the rows `held`. Other ids give zeros.
Tensor look_up(Weight& table, const Tensor& ids, Range held, std::optional<int64_t> frozen_id) {
  const Tensor rows = ids.sub(held.begin).clamp_(0, held.size() - 1);
  const Tensor elsewhere = ids.lt(held.begin).logical_or_(ids.ge(held.end));
  const Tensor untrained = frozen_id ? elsewhere.logical_or(ids.eq(*frozen_id)) : elsewhere;
  const Tensor found = table.values().index_select(0, rows).masked_fill_(elsewhere.unsqueeze(1), 0);
  return record({}, found, [&table, rows, untrained](const Tensor& gradient) {
    table.gradient().index_add_(0, rows,
                                gradient.masked_fill(untrained.unsqueeze(1), 0).to(at::kFloat));
    return Tensor();
  });
}

}  // namespace

// Vocabulary-parallel: one rank has each token's row, so the sum over ranks is the lookup.
Unit make_unit(const EmbeddingSpec& spec) {
  const auto tokens = [spec](const Context& context, const Tensors&) {
    return Tensors{look_up(context.weight(spec.tokens), context.batch.tokens,
                           context.share_of(context.model.vocabulary_size), spec.padding_token)};
  };
  Unit unit = {{tokens, Exchange::sum}};
  if (spec.positions) {
    unit.push_back({[table = *spec.positions](const Context& context, const Tensors& in) {
      return Tensors{in[0].add(look_up(context.weight(table), context.batch.positions,
                                       {0, context.model.context_length}, std::nullopt))};
    }});
  }
  return unit;
}

}  // namespace shardwright
