#include "runtime/engine.h"

#include <ATen/ops/zeros.h>

#include <algorithm>

#include "base/log.h"

namespace shardwright {
namespace {

int64_t count_targets(std::span<const Sample> samples) {
  int64_t count = 0;
  for (const Sample& sample : samples) count += sample.trained_tokens();
  return count;
}

}  // namespace

Engine::Engine(const Job& job, const RankSeat& seat, Options options)
    : job_(job),
      connection_(std::move(options.connection)),
      device_(job, seat),
      timeline_(device_.options().device(), seat.rendezvous.lifeline()),
      units_(make_units(job.source.spec)),
      parameters_(job.source.spec, shard_of(job.source.spec, job.layout, seat.rank),
                  device_.options()) {
  if (options.loads_weights) parameters_.load(job.source, job.seed);
  join(seat);
}

void Engine::join(const RankSeat& seat) {
  timeline_.discard();
  Connection connection = connection_.value_or(device_.connection(seat));
  connection.timeline = &timeline_;
  generation_.emplace(seat, std::move(connection));
  device_.check_is_own(*generation_);
  parameters_.undo_gathers();  // Only now has every peer given them up.
  // Making groups blocks, which inside a step could meet a wait for a message.
  groups();
  generation_->everyone();
}

Groups Engine::groups() { return {*generation_, job_.layout, parameters_.shard()}; }

std::vector<double> Engine::read(const at::Tensor& values) {
  const Doing doing(generation_->rendezvous().lifeline(), "its device", Doing::waiting);
  const at::Tensor host = values.cpu().contiguous();
  generation_->rendezvous().check();
  return {host.const_data_ptr<double>(), host.const_data_ptr<double>() + host.numel()};
}

void Engine::await_device() { read(at::zeros({1}, device_.options().dtype(at::kDouble))); }

const Engine::Route& Engine::route(int microbatches, bool backward) {
  const auto [entry, is_new] = routes_.try_emplace({microbatches, backward});
  if (is_new) {
    const Layout& layout = job_.layout;
    auto& [program, itinerary] = entry->second;
    program = backward ? layout.pipeline.training_program(microbatches)
                       : layout.pipeline.forward_program(microbatches);
    itinerary = make_itinerary(job_.source.spec, units_, layout, program,
                               layout.mesh.coordinates(generation_->rank()).pipeline);
  }
  return entry->second;
}

std::vector<Batch> Engine::my_batches(std::span<const Sample> samples, double target_weight,
                                      std::optional<int64_t> training_step) const {
  // Replicas meet in collectives inside a step, so all run the same Program. One that is short of
  // samples fills up with a single untrained token.
  static const Sample filler{.tokens = {0}, .targets = {kNoTarget}, .document_lengths = {1}};
  const Mesh& mesh = job_.layout.mesh;
  const int64_t count = std::ssize(samples);
  const Coordinates at = mesh.coordinates(generation_->rank());
  const Range mine = even_part(count, mesh.data, at.data);
  int64_t tokens = 0;
  for (const Sample& sample : samples) tokens += std::ssize(sample.tokens);
  const int64_t microbatches = divide_up(divide_up(count, mesh.data), job_.micro_batch);
  std::vector<Batch> batches;
  batches.reserve(microbatches);
  for (int64_t index = 0; index < microbatches; ++index) {
    const Range part = even_part(mine.size(), microbatches, index).shifted(mine.begin);
    const auto chosen =
        part.empty() ? std::span(&filler, 1) : samples.subspan(part.begin, part.size());
    Batch& batch =
        batches.emplace_back(chosen, target_weight, device_.options().device(), mesh, at);
    batch.is_filler = part.empty();
    if (!training_step) continue;
    if (job_.balance_loss > 0) batch.use_balance_loss(job_.balance_loss / tokens, chosen);
    if (job_.dropout > 0) {
      batch.use_dropout(job_.dropout, chosen,
                        RandomStream(job_.seed, "dropout").child(*training_step), part.begin);
    }
  }
  return batches;
}

std::vector<Batch> Engine::prepare(std::span<const Sample> samples, int64_t step) const {
  // Dividing by the count of the whole step makes microbatches and replicas plain terms of a sum.
  return my_batches(samples, 1.0 / std::max<int64_t>(count_targets(samples), 1), step);
}

at::Tensor Engine::run(std::span<const Batch> batches, const ExpertTally* tally) {
  const Executor executor{
      job_.source.spec,  job_.layout, units_,   device_.kernels(), device_.products(),
      device_.options(), parameters_, groups(), timeline_,         tally};
  const auto& [program, itinerary] = route(static_cast<int>(batches.size()), tally != nullptr);
  at::Tensor loss = executor.run(program, itinerary, batches);
  // Tensor ranks all have the same loss, along both their axes.
  if (executor.groups.tensor.index() != 0 || executor.groups.columns.index() != 0) loss.zero_();
  return loss;
}

Engine::StepTotals Engine::compute_gradients(std::span<const Batch> batches) {
  parameters_.drop_gradients();
  const ModelSpec& model = job_.source.spec;
  const at::Tensor totals =
      at::zeros({3 + model.expert_layers * model.experts}, device_.options().dtype(at::kDouble));
  const ExpertTally tally{totals[2], totals.slice(0, 3).view({model.expert_layers, model.experts})};
  totals[0].copy_(run(batches, &tally));
  totals[1].copy_(parameters_.owned_gradient_squares(device_.kernels()));
  generation_->everyone().all_reduce(totals)->wait();
  return {totals[0], totals[1].sqrt(), tally};
}

Engine::Evaluation Engine::evaluate(const Dataset& dataset) {
  const at::Tensor loss = at::zeros({}, device_.options().dtype(at::kDouble));
  int64_t targets = 0;
  ProgressLine progress;
  for (int64_t next = 0; next < dataset.size();) {
    if (next > 0 && generation_->rank() == 0) {
      progress.update(fmt::format("evaluating: sample {}/{}", next, dataset.size()));
    }
    std::vector<Sample> samples;
    while (next < dataset.size() && std::ssize(samples) < job_.global_batch) {
      samples.push_back(dataset.sample(next++));
    }
    targets += count_targets(samples);
    loss.add_(run(my_batches(samples, 1, std::nullopt), /*tally=*/nullptr));
  }
  generation_->everyone().all_reduce(loss)->wait();
  return {read(loss)[0] / std::max<int64_t>(targets, 1), targets};
}

}  // namespace shardwright
