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
  tensor_group();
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

Communicator& Stage::tensor_group() {
  return generation_.group("tensor", job_.layout.mesh.tensor_group(generation_.rank()));
}

Communicator& Stage::pipeline_group() {
  return generation_.group("pipeline", job_.layout.mesh.pipeline_group(generation_.rank()));
}

// A rank has every row's logits for its part of the vocabulary, and gets all of some rows' logits.
Tensor Stage::whole_rows(const Tensor& logits) {
  Communicator& group = tensor_group();
  if (group.size() == 1 || logits.size(0) == 0) return logits;
  const auto rows_of = [&](int index) {
    return even_part(logits.size(0), group.size(), index).size();
  };
  const auto width_of = [&](int index) {
    return job_.layout.items_of(index, job_.source.spec.vocabulary_size).size();
  };
  const int64_t mine = rows_of(group.index());
  Counts sent;
  Counts received;
  for (int index = 0; index < group.size(); ++index) {
    sent.push_back(rows_of(index) * logits.size(1));
    received.push_back(mine * width_of(index));
  }
  const Tensor all = logits.new_empty({mine * job_.source.spec.vocabulary_size});
  group.all_to_all(all, logits, received, sent)->wait();
  Tensors parts = all.split_with_sizes(received);
  for (int index = 0; index < group.size(); ++index)
    parts[index] = parts[index].view({mine, width_of(index)});
  return at::cat(parts, 1);
}

Tensor Stage::run_units(const Batch& batch, const Tensor& hidden) {
  const ModelSpec& model = job_.source.spec;
  const Context context{
      model,          job_.layout, batch,  device_.kernels(), device_.kernels(), weights_,
      tensor_group(), nullptr,     &cache_};
  Tensors tensors;
  if (hidden.defined()) tensors = {hidden};
  const Range mine = job_.layout.stages[at_.pipeline];
  for (const Unit& unit : std::span(units_).subspan(mine.begin, mine.size())) {
    for (const Phase& phase : unit.phases) {
      tensors = phase.compute(context, tensors);
      tensors.back() = start_exchange(context, phase.exchange, tensors.back()).wait();
    }
  }
  return tensors[0];
}

Tensor Stage::compute(const Step& step, const Tensor& hidden) {
  const at::Device device = device_.options().device();
  // Exchanges are not recorded, and the portable attention's shapes follow the sequences' lengths.
  const bool can_record = !device.is_cpu() && job_.tuned_kernels && job_.layout.mesh.tensor == 1;
  if (!can_record || !RecordedStep::suits(step))
    return run_units({step.tokens, step.runs, drawn_rows(step), device}, hidden);
  const auto [entry, is_new] = recorded_.try_emplace({step.tokens.size(), step.draws.size()},
                                                     std::bind_front(&Stage::run_units, this), step,
                                                     hidden, capacity_, device);
  return entry->second.run(step, hidden);
}

std::optional<Outcome> Stage::run(const Step& step) {
  const ModelSpec& model = job_.source.spec;
  Tensor hidden;
  if (at_.pipeline > 0) {
    hidden = at::empty({std::ssize(step.tokens), model.hidden_size}, device_.options());
    pipeline_group().post({{Message::Direction::receive, at_.pipeline - 1, hidden}})->wait();
  }
  const Tensor output = compute(step, hidden);
  if (at_.pipeline + 1 < job_.layout.mesh.pipeline) {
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
