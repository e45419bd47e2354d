#include "infer/stage.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include "infer/memory_claim.h"
#include "infer/packed_weights.h"
#include "ops/cpu/tasks.h"

namespace shardwright {

using at::Tensor;

Stage::Stage(const ServingJob& serving, const RankSeat& seat)
    : job_(serving.job),
      at_(job_.layout.mesh.coordinates(seat.rank)),
      device_(job_, seat),
      capacity_(agree_on_capacity(serving, seat, device_)),
      generation_(seat, device_.connection(seat)),
      units_(make_units(job_.source.spec)) {
  device_.check_is_own(generation_);
  peers();
  pipeline_group();
  const Doing doing(seat.rendezvous.lifeline(), "loading the model");
  weights_ = load_packed_weights(serving, shard_of(job_.source.spec, job_.layout, seat.rank),
                                 device_.options().device());
  for (auto [id, shape] : page_shapes(job_, seat.rank)) {
    shape.insert(shape.begin(), capacity_.pages);
    cache_[id] =
        at::empty(shape, device_.options().dtype(serving.has_half_cache ? at::kHalf : at::kFloat));
  }
}

Peers Stage::peers() { return {generation_, job_.layout.mesh}; }

Communicator& Stage::pipeline_group() {
  return generation_.group("pipeline", job_.layout.mesh.pipeline_group(generation_.rank()));
}

// A rank has every row's logits for its part of the vocabulary, and gets all of some rows' logits.
Tensor Stage::whole_rows(const Tensor& logits) {
  Communicator& group = peers().tensor;
  if (group.size() == 1 || logits.size(0) == 0) return logits;
  Counts widths(group.size());
  for (int index = 0; index < group.size(); ++index) {
    widths[index] = job_.layout.items_of(index, job_.source.spec.vocabulary_size).size();
  }
  return at::cat(trade_for_all_columns(group, logits, widths), 1);
}

// With no tokens of its own, a replica still meets the others in its layers of experts.
Tensors Stage::run_units(const Batch& batch, Tensors tensors) {
  const ModelSpec& model = job_.source.spec;
  Routes routes;
  const Context context{.model = model,
                        .strategy = job_.layout,
                        .batch = batch,
                        .kernels = device_.kernels(),
                        .products = device_.kernels(),
                        .weights = weights_,
                        .peers = peers(),
                        .routes = &routes,
                        .cache = &cache_};
  const Range mine = job_.layout.stages[at_.pipeline];
  for (int64_t unit = mine.begin; unit < mine.end; ++unit) {
    if (batch.size() == 0 && !std::holds_alternative<ExpertsSpec>(model.units[unit])) continue;
    for (const Phase& phase : units_[unit].phases) {
      auto started = start_exchanges(context, phase.exchange, phase.compute(context, tensors));
      tensors.clear();
      for (Incoming& incoming : started) tensors.push_back(incoming.wait());
    }
  }
  return tensors;
}

std::optional<Outcome> Stage::run(const Step& step) {
  const ModelSpec& model = job_.source.spec;
  std::vector<int64_t> drawn_rows;
  drawn_rows.reserve(step.draws.size());
  for (const Draw& draw : step.draws) drawn_rows.push_back(draw.row);
  const Batch batch(step.tokens, step.runs, drawn_rows, device_.options().device());
  const bool is_last = at_.pipeline + 1 == job_.layout.mesh.pipeline;
  Tensors tensors = {at::empty({batch.size(), model.hidden_size}, device_.options())};
  if (batch.size() == 0) {
    run_units(batch, tensors);
    return is_last ? std::optional(Outcome()) : std::nullopt;
  }

  if (at_.pipeline > 0) {
    pipeline_group().post({{Message::Direction::receive, at_.pipeline - 1, tensors[0]}})->wait();
  }
  tensors = run_units(batch, tensors);
  if (!is_last) {
    pipeline_group().post({{Message::Direction::send, at_.pipeline + 1, tensors[0]}})->wait();
    return std::nullopt;
  }

  const Tensor logits = whole_rows(tensors[0]).cpu();
  const Range draws = even_part(std::ssize(step.draws), job_.layout.mesh.tensor, at_.tensor);
  Outcome outcome(draws.size());
  for_each_task(draws.size(), [&](int64_t index) {
    const float* row = logits.const_data_ptr<float>() + index * model.vocabulary_size;
    outcome[index] =
        draw_token({row, row + model.vocabulary_size}, step.draws[draws.begin + index]);
  });
  return outcome;
}

}  // namespace shardwright
