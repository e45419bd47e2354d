#include "infer/stage.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include "infer/memory_claim.h"
#include "infer/packed_weights.h"
#include "ops/cpu/tasks.h"

namespace shardwright {

using at::Tensor;

namespace {

// A GPU writes pinned memory several times as fast.
Tensor on_the_host(const Tensor& values) {
  if (values.is_cpu()) return values;
  return at::empty(values.sizes(), c10::dtype(values.dtype()).pinned_memory(true)).copy_(values);
}

}  // namespace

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
Tensor Stage::run_units(const Batch& batch, const Tensor& hidden) {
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
  Tensors tensors = {hidden};
  const Range mine = job_.layout.stages[at_.pipeline];
  for (int64_t unit = mine.begin; unit < mine.end; ++unit) {
    if (batch.size() == 0 && !std::holds_alternative<ExpertsSpec>(model.units[unit])) continue;
    for (const Phase& phase : units_[unit].phases) {
      auto started = start_exchanges(context, phase.exchange, phase.compute(context, tensors));
      tensors.clear();
      for (Incoming& incoming : started) tensors.push_back(incoming.wait());
    }
  }
  return tensors[0];
}

Tensor Stage::compute(const Step& step, const Tensor& hidden) {
  const at::Device device = device_.options().device();
  // Exchanges are not recorded. The shapes of the portable attention follow the sequences' lengths,
  // and those of experts' products the router.
  const bool can_record = !device.is_cpu() && job_.tuned_kernels && job_.layout.mesh.tensor == 1 &&
                          !job_.layout.has_experts;
  if (!can_record || !RecordedStep::suits(step))
    return run_units({step.tokens, step.runs, drawn_rows(step), device}, hidden);
  const auto [entry, is_new] = recorded_.try_emplace({step.tokens.size(), step.draws.size()},
                                                     std::bind_front(&Stage::run_units, this), step,
                                                     hidden, capacity_, device);
  return entry->second.run(step, hidden);
}

std::optional<Outcome> Stage::run(const Step& step) {
  const ModelSpec& model = job_.source.spec;
  const bool is_last = at_.pipeline + 1 == job_.layout.mesh.pipeline;
  if (step.tokens.empty()) {
    compute(step, at::empty({0, model.hidden_size}, device_.options()));
    return is_last ? std::optional(Outcome()) : std::nullopt;
  }

  Tensor hidden;
  if (at_.pipeline > 0) {
    hidden = at::empty({std::ssize(step.tokens), model.hidden_size}, device_.options());
    pipeline_group().post({{Message::Direction::receive, at_.pipeline - 1, hidden}})->wait();
  }
  const Tensor output = compute(step, hidden);
  if (!is_last) {
    pipeline_group().post({{Message::Direction::send, at_.pipeline + 1, output}})->wait();
    return std::nullopt;
  }

  const Tensor logits = on_the_host(whole_rows(output));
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
