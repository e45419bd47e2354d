#include "runtime/engine.h"

#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "base/log.h"
#include "ops/cpu/set_up.h"
#include "schedule/schedules.h"

namespace shardwright {
namespace {

const Kernels& prepare_device(const Job& job) {
  set_up_cpu(job.threads);
  return job.tuned_kernels ? tuned_cpu_kernels() : portable_kernels();
}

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
  for (const Sample& sample : samples) {
    count += std::ssize(sample.targets) - std::ranges::count(sample.targets, kNoTarget);
  }
  return count;
}

std::span<const Sample> part_of(std::span<const Sample> samples, int64_t parts, int64_t index) {
  const Range part = even_part(std::ssize(samples), parts, index);
  return samples.subspan(part.begin, part.size());
}

}  // namespace

Engine::Engine(const Job& job, const RankSeat& seat)
    : job_(job),
      kernels_(prepare_device(job)),
      parameters_(job.source, shard_of(job.source.spec, job.layout, seat.rank), job.seed),
      generation_(seat, job.strict_transport) {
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

at::Tensor Engine::run(std::span<const Sample> samples, double target_weight, bool backward) {
  const Mesh& mesh = job_.layout.mesh;
  const int rank = generation_.rank();
  const auto mine = part_of(samples, mesh.data, mesh.coordinates(rank).data);
  const int microbatches = static_cast<int>(divide_up(std::ssize(mine), job_.micro_batch));
  std::vector<Batch> batches;
  batches.reserve(microbatches);
  for (int index = 0; index < microbatches; ++index) {
    batches.emplace_back(part_of(mine, microbatches, index), target_weight);
  }

  const Executor executor{job_.source.spec,
                          stages_,
                          kernels_,
                          parameters_.weights(),
                          generation_.group("tensor", mesh.tensor_group(rank)),
                          generation_.group("pipeline", mesh.pipeline_group(rank))};
  at::Tensor loss = executor.run(program(microbatches, backward), batches);
  if (mesh.coordinates(rank).tensor != 0) loss.zero_();  // Tensor ranks all have the same loss.
  return loss;
}

Engine::StepTotals Engine::compute_gradients(std::span<const Sample> samples) {
  for (auto& [id, weight] : parameters_.weights()) weight.release_gradient();
  // Dividing by the count of the whole step makes microbatches and replicas plain terms of a sum.
  const double target_weight = 1.0 / std::max<int64_t>(count_targets(samples), 1);
  const at::Tensor loss = run(samples, target_weight, /*backward=*/true);
  parameters_.sum_gradients(generation_);
  const at::Tensor totals = at::stack({loss, parameters_.owned_gradient_squares(kernels_)});
  generation_.everyone().all_reduce(totals)->wait();
  return {totals[0], totals[1].sqrt()};
}

Engine::Evaluation Engine::evaluate(const Dataset& dataset) {
  const at::Tensor loss = at::zeros({}, at::kDouble);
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
    loss.add_(run(samples, 1, /*backward=*/false));
  }
  generation_.everyone().all_reduce(loss)->wait();
  return {loss.item<double>() / std::max<int64_t>(targets, 1), targets};
}

}  // namespace shardwright
