#include "comm/rows.h"

#include <numeric>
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

Incoming deal_rows(Communicator& group, const at::Tensor& rows, Counts sent, Counts received) {
  const int64_t width = rows.size(1);
  const at::Tensor result = rows.new_empty({std::reduce(received.begin(), received.end()), width});
  for (Counts* counts : {&sent, &received}) {
    for (int64_t& count : *counts) count *= width;
  }
  return {result,
          group.all_to_all(result, rows.contiguous(), std::move(received), std::move(sent))};
}

at::Tensor trade_for_all_rows(Communicator& group, const std::vector<at::Tensor>& parts,
                              int64_t rows) {
  Counts sent;
  for (const at::Tensor& part : parts) sent.push_back(part.numel());
  const at::Tensor& own = parts[group.index()];
  const at::Tensor joined = own.new_empty({std::reduce(sent.begin(), sent.end())});
  const std::vector<at::Tensor> places = joined.split_with_sizes(sent);
  for (size_t member = 0; member < parts.size(); ++member) {
    places[member].view(parts[member].sizes()).copy_(parts[member]);
  }
  at::Tensor columns = own.new_empty({rows, own.size(1)});
  group.all_to_all(columns, joined, elements_of_members(group, columns), sent)->wait();
  return columns;
}

std::vector<at::Tensor> trade_for_all_columns(Communicator& group, const at::Tensor& columns,
                                              const Counts& widths) {
  const int64_t rows = own_rows(group, columns).size(0);
  Counts received;
  for (const int64_t width : widths) received.push_back(rows * width);
  const at::Tensor joined = columns.new_empty({std::reduce(received.begin(), received.end())});
  group.all_to_all(joined, columns, received, elements_of_members(group, columns))->wait();
  std::vector<at::Tensor> parts = joined.split_with_sizes(received);
  for (size_t member = 0; member < parts.size(); ++member) {
    parts[member] = parts[member].view({rows, widths[member]});
  }
  return parts;
}

}  // namespace shardwright
