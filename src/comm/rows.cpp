#include "comm/rows.h"

#include <utility>

namespace shardwright {
namespace {

Counts elements_of_members(const Communicator& group, const at::Tensor& whole) {
  Counts counts(group.size());
  for (int member = 0; member < group.size(); ++member) {
    counts[member] = even_part(whole.size(0), group.size(), member).size() * whole.size(1);
  }
  return counts;
}

}  // namespace

at::Tensor Incoming::wait() {
  if (arrival) std::exchange(arrival, nullptr)->wait_for_outputs();
  if (then) tensor = std::exchange(then, nullptr)(tensor);
  return std::exchange(tensor, {});
}

at::Tensor own_rows(const Communicator& group, const at::Tensor& whole) {
  const Range mine = even_part(whole.size(0), group.size(), group.index());
  return whole.slice(0, mine.begin, mine.end);
}

Incoming gather_rows(Communicator& group, const at::Tensor& mine, const at::Tensor& whole) {
  return {whole, group.all_gather(whole, mine, elements_of_members(group, whole))};
}

Incoming gather_rows(Communicator& group, const at::Tensor& mine, int64_t rows) {
  return gather_rows(group, mine, mine.new_empty({rows, mine.size(1)}));
}

Incoming sum_and_scatter_rows(Communicator& group, const at::Tensor& whole) {
  const at::Tensor mine = whole.new_empty(own_rows(group, whole).sizes());
  return {mine, group.reduce_scatter(mine, whole, elements_of_members(group, whole))};
}

}  // namespace shardwright
