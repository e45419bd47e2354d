#include "runtime/parameters.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "runtime/box_io.h"

namespace shardwright {
namespace {

using at::Tensor;

// Below this a collective's latency costs more than copying the cell into a shared bucket.
constexpr int64_t kBucketedElements = 1 << 16;

Tensor box_of(const Tensor& matrix, const Box& box) {
  return matrix.slice(0, box.rows.begin, box.rows.end).slice(1, box.columns.begin, box.columns.end);
}

void sum_over(Communicator& holders, const Tensors& gradients) {
  Tensors bucketed;
  Tensors flat;
  for (const Tensor& gradient : gradients) {
    if (gradient.numel() < kBucketedElements) {
      bucketed.push_back(gradient);
      flat.push_back(gradient.flatten());
      continue;
    }
    const Tensor dense = gradient.contiguous();
    holders.all_reduce(dense)->wait();
    if (!dense.is_same(gradient)) gradient.copy_(dense);
  }
  if (bucketed.empty()) return;
  const Tensor bucket = at::cat(flat);
  holders.all_reduce(bucket)->wait();
  int64_t offset = 0;
  for (const Tensor& gradient : bucketed) {
    gradient.copy_(bucket.narrow(0, offset, gradient.numel()).view(gradient.sizes()));
    offset += gradient.numel();
  }
}

}  // namespace

Parameters::Parameters(const ModelSource& source, Shard shard, uint64_t seed,
                       at::TensorOptions options)
    : model_(source.spec), device_(options.device()), shard_(std::move(shard)) {
  for (const auto& [id, shape] : shard_.buffers) {
    weights_.try_emplace(id, at::empty({shape.rows, shape.columns}, device_),
                         options.dtype().toScalarType());
  }
  for (const Cell& cell : shard_.cells) {
    const TensorSpec& tensor = model_.tensors[cell.tensor];
    if (source.weights) {
      read_box((*source.weights)[cell.tensor], tensor, cell.box, values(cell));
    } else {
      draw_box(seed, tensor, cell.box, values(cell));
    }
  }
  for (auto& [id, weight] : weights_) weight.refresh();
}

Tensor Parameters::values(const Cell& cell) const {
  return box_of(weights_.at(cell.weight).master(), cell.local);
}

Tensor Parameters::gradient(const Cell& cell) {
  return box_of(weights_.at(cell.weight).gradient(), cell.local);
}

void Parameters::sum_gradients(Generation& generation) {
  // The map's order is the same on every rank, so no two groups wait on each other.
  std::map<std::vector<int>, Tensors> by_holders;
  for (const Cell& cell : shard_.cells) {
    if (cell.holders.size() == 1) continue;
    if (!cell.contributes) gradient(cell).zero_();
    by_holders[cell.holders].push_back(gradient(cell));
  }
  for (const auto& [holders, gradients] : by_holders) {
    sum_over(generation.group("holders", holders), gradients);
  }
}

Tensor Parameters::owned_gradient_squares(const Kernels& kernels) {
  Tensor sum = at::zeros({}, at::device(device_).dtype(at::kDouble));
  for (const Cell& cell : shard_.cells) {
    if (cell.owned) sum.add_(kernels.sum_of_squares(gradient(cell)));
  }
  return sum;
}

void Parameters::save_values(const TensorFiles& files) const {
  for (const Cell& cell : shard_.cells) {
    if (cell.owned)
      write_box(files[cell.tensor], model_.tensors[cell.tensor], cell.box, values(cell));
  }
}

void Parameters::save_gradients(const TensorFiles& files) {
  for (const Cell& cell : shard_.cells) {
    if (cell.owned)
      write_box(files[cell.tensor], model_.tensors[cell.tensor], cell.box, gradient(cell));
  }
}

}  // namespace shardwright
