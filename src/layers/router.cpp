#include "layers/router.h"

#include "comm/rows.h"
#include "ops/autograd.h"

namespace shardwright {
namespace {

using at::Tensor;

// In fp32 whatever the precision: bf16 logits would often tie.
Tensor router_logits(const Context& context, const Tensor& input, WeightId router) {
  const Kernels& kernels = context.kernels;
  Weight& weight = context.weight(router);
  if (weight.packed) return kernels.project(input, *weight.packed);
  const Tensor rows = input.detach();
  const Tensor logits = rows.new_empty({rows.size(0), context.model.experts}, at::kFloat);
  kernels.multiply(logits, Result::overwrite, rows, weight.values().t());
  return record(input, logits, [&kernels, &weight, rows](const Tensor& wide) {
    const Tensor gradient = wide.type_as(rows);
    weight.add_product_gradient(kernels, gradient, rows);
    return kernels.product(gradient, weight.values());
  });
}

// The loss of Switch Transformers (arXiv 2101.03961), taken over each sample, as DeepSeek-V2 does.
// Over a microbatch it would depend on the layout. It is linear in the probabilities, so its
// gradient is known here, and is added to theirs when backward comes by.
Tensor add_balance_loss(const Context& context, const Tensor& probabilities, const Tensor& hits) {
  const Batch& batch = context.batch;
  const Tensor samples =
      own_rows(context.peers.tensor, batch.sample_of_row.unsqueeze(1)).squeeze(1);
  const Tensor counts =
      hits.new_zeros({batch.sample_sizes.size(0), hits.size(1)}).index_add_(0, samples, hits);
  context.peers.tensor.all_reduce(counts)->wait();
  context.peers.stripes.all_reduce(counts)->wait();
  const double weight = batch.balance_weight * context.model.experts / context.model.expert_layers;
  const Tensor slopes = counts.div_(batch.sample_sizes.unsqueeze(1)).mul_(weight);
  const Tensor values = probabilities.detach();
  context.tally->balance_loss.add_(slopes.index_select(0, samples).mul_(values).sum(at::kDouble));
  return record(probabilities, values, [slopes, samples](const Tensor& gradient) {
    return slopes.index_select(0, samples).add_(gradient);
  });
}

}  // namespace

Choices choose_experts(const Context& context, const ExpertsSpec& spec, const Tensor& rows) {
  Tensor probabilities = router_logits(context, rows, spec.router).softmax(1);
  const Tensor experts = std::get<1>(probabilities.detach().topk(spec.chosen, 1));
  if (context.tally != nullptr && !context.batch.is_filler) {
    const Tensor hits = probabilities.new_zeros(probabilities.sizes()).scatter_(1, experts, 1);
    context.tally->load[spec.layer].add_(hits.sum(0));
    if (context.batch.balance_weight > 0) {
      probabilities = add_balance_loss(context, probabilities, hits);
    }
  }
  const Tensor gates = probabilities.gather(1, experts);
  return {experts, spec.normalizes_gates ? gates.div(gates.sum(1, /*keepdim=*/true)) : gates};
}

}  // namespace shardwright
