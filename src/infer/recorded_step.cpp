#include "infer/recorded_step.h"

#include <ATen/ops/cat.h>

#include "gpu/gpu.h"

namespace shardwright {
namespace {

using at::Tensor;

constexpr int64_t kMostRecordedTokens = 16;

// Only the last differs in size from step to step.
std::array<Tensor*, 5> tensors_of(Batch& batch) {
  PageTables& tables = batch.page_tables;
  return {&batch.tokens, &batch.predicting_rows, &tables.positions, &tables.starts, &tables.pages};
}

}  // namespace

std::vector<int64_t> drawn_rows(const Step& step) {
  std::vector<int64_t> rows;
  rows.reserve(step.draws.size());
  for (const Draw& draw : step.draws) rows.push_back(draw.row);
  return rows;
}

bool RecordedStep::suits(const Step& step) {
  const size_t tokens = step.tokens.size();
  return tokens <= kMostRecordedTokens && step.runs.size() == tokens &&
         (step.draws.empty() || step.draws.size() == tokens);
}

RecordedStep::RecordedStep(const Pass& pass, const Step& first, const Tensor& hidden,
                           const Capacity& capacity, at::Device device)
    : batch_(first.tokens, first.runs, drawn_rows(first), device) {
  std::vector<int64_t> sizes;
  for (const Tensor* tensor : tensors_of(batch_)) sizes.push_back(tensor->numel());
  sizes.back() = batch_.size() * divide_up(capacity.context, kPageTokens);
  numbers_ = batch_.tokens.new_empty({c10::sum_integers(sizes)});
  const std::vector<Tensor> parts = numbers_.split_with_sizes(sizes);
  for (size_t index = 0; index < parts.size(); ++index) *tensors_of(batch_)[index] = parts[index];
  batch_.positions = batch_.page_tables.positions;
  batch_.page_tables.runs = {};
  if (hidden.defined()) hidden_ = hidden.new_empty(hidden.sizes());

  set_inputs(first, hidden);
  pass(batch_, hidden_);  // What is compiled or uploaded on first use must not be recorded.
  batch_.forget_angles();
  replay_ = record_gpu_work([&] { output_ = pass(batch_, hidden_); });
}

void RecordedStep::set_inputs(const Step& step, const Tensor& hidden) {
  Batch on_host(step.tokens, step.runs, drawn_rows(step), at::kCPU);
  std::vector<Tensor> parts;
  for (const Tensor* tensor : tensors_of(on_host)) parts.push_back(*tensor);
  const Tensor numbers = at::cat(parts).pin_memory();
  numbers_.narrow(0, 0, numbers.numel()).copy_(numbers, /*non_blocking=*/true);
  if (hidden.defined()) hidden_.copy_(hidden);
}

Tensor RecordedStep::run(const Step& step, const Tensor& hidden) {
  set_inputs(step, hidden);
  replay_();
  return output_;
}

}  // namespace shardwright
