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

/// Sends each member its number of `rows`, in order, and receives a number from each.
Incoming deal_rows(Communicator& group, const at::Tensor& rows, Counts sent, Counts received);

// These two wait. They turn a matrix that is dealt out by rows into one that is dealt out by
// columns, and back. Members' columns may be of any number, and may overlap.

/// `parts` has, for each member, its columns of this member's rows. Returns all `rows` rows of this
/// member's columns.
at::Tensor trade_for_all_rows(Communicator& group, const std::vector<at::Tensor>& parts,
                              int64_t rows);
/// The reverse. `widths` are the members' numbers of columns.
std::vector<at::Tensor> trade_for_all_columns(Communicator& group, const at::Tensor& columns,
                                              const Counts& widths);

}  // namespace shardwright
