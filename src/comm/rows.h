#pragma once

#include <functional>

#include "base/range.h"
#include "comm/communicator.h"

// Collectives on a matrix whose rows are dealt out to a group's members by `even_part`.
namespace shardwright {

/// A tensor that may still be on its way.
struct Incoming {
  at::Tensor tensor;
  std::shared_ptr<Operation> arrival;
  /// Optional. Makes what `wait` returns out of what arrived.
  std::function<at::Tensor(const at::Tensor&)> then;

  /// Gives the tensor up, once it can be read.
  at::Tensor wait();
};

/// This member's rows.
at::Tensor own_rows(const Communicator& group, const at::Tensor& whole);

/// Every member's rows, in `whole`, or in a new tensor of that many rows.
Incoming gather_rows(Communicator& group, const at::Tensor& mine, const at::Tensor& whole);
Incoming gather_rows(Communicator& group, const at::Tensor& mine, int64_t rows);

/// This member's rows of the sum of every member's `whole`.
Incoming sum_and_scatter_rows(Communicator& group, const at::Tensor& whole);

}  // namespace shardwright
