#include "runtime/reducer.h"

#include <ATen/ops/cat.h>

namespace shardwright {
namespace {

// Below this a collective's latency costs more than copying the cell in with others.
constexpr int64_t kElementsSummedInPlace = 1 << 16;

}  // namespace

void Reducer::scatter(std::span<const WeightId> weights) {
  while (!scatters_.empty()) finish_first(scatters_);
  for (const WeightId id : weights) {
    const Shard::Buffer& buffer = parameters_.shard().buffers.at(id);
    if (!buffer.sharded) continue;
    const Incoming rows =
        sum_and_scatter_rows(groups_.zero_of(buffer), parameters_.weights().at(id).take_gradient());
    scatters_.push_back(
        {rows.arrival, [this, id, sum = rows.tensor] { parameters_.add_gradient(id, sum); }});
  }
}

void Reducer::sum(std::span<const WeightId> weights) {
  finish();
  // The map's order is the same on every rank, so no two groups wait on each other.
  std::map<std::vector<int>, Tensors> by_holders;
  for (const WeightId id : weights) {
    for (const Cell& cell : parameters_.shard().joined_cells_of(id)) {
      if (cell.holders.size() == 1) continue;
      if (!cell.contributes) parameters_.gradient(cell).zero_();
      by_holders[cell.holders].push_back(parameters_.gradient(cell));
    }
  }
  for (const auto& [holders, gradients] : by_holders) {
    sum_over(*groups_.holders.at(holders), gradients);
  }
}

void Reducer::sum_over(Communicator& holders, const Tensors& gradients) {
  Tensors small;
  Tensors flat;
  for (const at::Tensor& gradient : gradients) {
    if (gradient.numel() < kElementsSummedInPlace) {
      small.push_back(gradient);
      flat.push_back(gradient.flatten());
      continue;
    }
    const at::Tensor dense = gradient.contiguous();
    sums_.push_back({holders.all_reduce(dense), [gradient, dense] {
                       if (!dense.is_same(gradient)) gradient.copy_(dense);
                     }});
  }
  if (small.empty()) return;
  const at::Tensor joined = at::cat(flat);
  sums_.push_back({holders.all_reduce(joined), [small, joined] {
                     int64_t offset = 0;
                     for (const at::Tensor& gradient : small) {
                       gradient.copy_(joined.narrow(0, offset, gradient.numel()).view_as(gradient));
                       offset += gradient.numel();
                     }
                   }});
}

void Reducer::finish_first(Queue& queue) {
  queue.front().operation->wait();
  queue.front().then();
  queue.pop_front();
}

void Reducer::poll() {
  for (Queue* queue : {&scatters_, &sums_}) {
    while (!queue->empty() && queue->front().operation->poll()) finish_first(*queue);
  }
}

void Reducer::finish() {
  for (Queue* queue : {&scatters_, &sums_}) {
    while (!queue->empty()) finish_first(*queue);
  }
}

}  // namespace shardwright
