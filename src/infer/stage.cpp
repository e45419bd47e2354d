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

std::optional<Outcome> Stage::run(const Step& step) {
  const ModelSpec& model = job_.source.spec;
  std::vector<int64_t> drawn_rows;
  drawn_rows.reserve(step.draws.size());
  for (const Draw& draw : step.draws) drawn_rows.push_back(draw.row);
  const Batch batch(step.tokens, step.runs, drawn_rows, device_.options().device());
  const Context context{model,    job_.layout,    batch,   device_.kernels(), device_.kernels(),
                        weights_, tensor_group(), nullptr, &cache_};

  Tensors tensors;
  if (at_.pipeline > 0) {
    tensors = {at::empty({batch.size(), model.hidden_size}, device_.options())};
    pipeline_group().post({{Message::Direction::receive, at_.pipeline - 1, tensors[0]}})->wait();
  }
  const Range mine = job_.layout.stages[at_.pipeline];
  for (const Unit& unit : std::span(units_).subspan(mine.begin, mine.size())) {
    for (const Phase& phase : unit.phases) {
      tensors = phase.compute(context, tensors);
      tensors.back() = start_exchange(context, phase.exchange, tensors.back()).wait();
    }
  }
  if (at_.pipeline + 1 < job_.layout.mesh.pipeline) {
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
