#include "runtime/engine.h"

#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "base/log.h"
#include "schedule/schedules.h"

namespace shardwright {
namespace {

Stage make_stage(const ModelSpec& model, Range units) {
  Stage stage;
  for (int64_t index = units.begin; index < units.end; ++index) {
    const Unit unit =
        std::visit([](const auto& spec) { return make_unit(spec); }, model.units[index]);
    stage.insert(stage.end(), unit.begin(), unit.end());
  }
  return stage;
}

int64_t count_targets(std::span<const Sample> samples) {
  int64_t count = 0;
  for (const Sample& sample : samples) count += sample.trained_tokens();
  return count;
}

std::span<const Sample> part_of(std::span<const Sample> samples, int64_t parts, int64_t index) {
  const Range part = even_part(std::ssize(samples), parts, index);
  return samples.subspan(part.begin, part.size());
}

}  // namespace

Engine::Engine(const Job& job, const RankSeat& seat)
    : job_(job),
      device_(job, seat.rank),
      parameters_(job.source, shard_of(job.source.spec, job.layout, seat.rank), job.seed,
                  device_.options()),
      generation_(seat, device_.connection()) {
  device_.check_is_own(generation_);
  const int stage = job.layout.mesh.coordinates(seat.rank).pipeline;
  stages_[stage] = make_stage(job.source.spec, job.layout.stages[stage]);
}

const Program& Engine::program(int microbatches, bool backward) {
  const auto [entry, is_new] = programs_.try_emplace({microbatches, backward});
  if (is_new) {
    const int positions = job_.layout.mesh.pipeline;
    entry->second = backward ? training_program(job_.layout.schedule, positions, microbatches)
                             : forward_program(positions, microbatches);
  }
  return entry->second;
}

std::vector<Batch> Engine::my_batches(std::span<const Sample> samples, double target_weight) const {
  const Mesh& mesh = job_.layout.mesh;
  const auto mine = part_of(samples, mesh.data, mesh.coordinates(generation_.rank()).data);
  const int microbatches = static_cast<int>(divide_up(std::ssize(mine), job_.micro_batch));
  std::vector<Batch> batches;
  batches.reserve(microbatches);
  for (int index = 0; index < microbatches; ++index) {
    batches.emplace_back(part_of(mine, microbatches, index), target_weight,
                         device_.options().device());
  }
  return batches;
}

std::vector<Batch> Engine::prepare(std::span<const Sample> samples) const {
  // Dividing by the count of the whole step makes microbatches and replicas plain terms of a sum.
  return my_batches(samples, 1.0 / std::max<int64_t>(count_targets(samples), 1));
}

at::Tensor Engine::run(std::span<const Batch> batches, bool backward) {
  const Mesh& mesh = job_.layout.mesh;
  const int rank = generation_.rank();
  const Executor executor{job_.source.spec,
                          stages_,
                          device_.kernels(),
                          device_.options(),
                          parameters_.weights(),
                          generation_.group("tensor", mesh.tensor_group(rank)),
                          generation_.group("pipeline", mesh.pipeline_group(rank))};
  at::Tensor loss = executor.run(program(static_cast<int>(batches.size()), backward), batches);
  if (mesh.coordinates(rank).tensor != 0) loss.zero_();  // Tensor ranks all have the same loss.
  return loss;
}

Engine::StepTotals Engine::compute_gradients(std::span<const Batch> batches) {
  for (auto& [id, weight] : parameters_.weights()) weight.release_gradient();
  const at::Tensor loss = run(batches, /*backward=*/true);
  parameters_.sum_gradients(generation_);
  const at::Tensor totals =
      at::stack({loss, parameters_.owned_gradient_squares(device_.kernels())});
  generation_.everyone().all_reduce(totals)->wait();
  return {totals[0], totals[1].sqrt()};
}

Engine::Evaluation Engine::evaluate(const Dataset& dataset) {
  const at::Tensor loss = at::zeros({}, device_.options().dtype(at::kDouble));
  int64_t targets = 0;
  ProgressLine progress;
  for (int64_t next = 0; next < dataset.size();) {
    if (next > 0 && generation_.rank() == 0) {
      progress.update(fmt::format("evaluating: sample {}/{}", next, dataset.size()));
    }
    std::vector<Sample> samples;
    while (next < dataset.size() && std::ssize(samples) < job_.global_batch) {
      samples.push_back(dataset.sample(next++));
    }
    targets += count_targets(samples);
    loss.add_(run(my_batches(samples, 1), /*backward=*/false));
  }
  generation_.everyone().all_reduce(loss)->wait();
  return {loss.item<double>() / std::max<int64_t>(targets, 1), targets};
}

}  // namespace shardwright
