#include <ATen/ops/cat.h>

#include "layers/basic_ops.h"
#include "layers/dropout.h"
#include "layers/expert_mlps.h"
#include "layers/router.h"

namespace shardwright {
namespace {

using at::Tensor;

Tensor copy_for_ranks(const Context& context, const Tensor& rows) {
  if (context.peers.experts.size() == 1) return rows;
  const RowCopies& copies = context.routes->to_ranks;
  return record(rows, copies.spread(rows.detach()),
                [&kernels = context.kernels, copies](const Tensor& gradient) {
                  return copies.collect(kernels, gradient);
                });
}

Tensor add_up_answers(const Context& context, const Tensor& answers) {
  if (context.peers.experts.size() == 1) return answers;
  const RowCopies copies = std::exchange(context.routes->to_ranks, {});
  return record(answers, copies.collect(context.kernels, answers.detach()),
                [copies](const Tensor& gradient) { return copies.spread(gradient); });
}

}  // namespace

// Every rank of a stage routes different tokens, so the experts' grid need have nothing to do with
// attention's. With expert tensor parallelism a token goes to each slice of its experts, and their
// partial sums are added when they come back.
Unit make_unit(const ExpertsSpec& spec) {
  const auto enter = [spec](const Context& context, const Tensors& in) {
    return Tensors{in[0], normalize(context, in[0], spec.norm)};
  };
  const auto route = [spec](const Context& context, const Tensors& in) {
    const auto [experts, gates] = choose_experts(context, spec, in[1]);
    *context.routes = plan_routes(context, experts);
    const Tensor notes = at::cat({gates, experts.to(at::kFloat)}, 1);
    return Tensors{in[0], copy_for_ranks(context, notes), copy_for_ranks(context, in[1])};
  };
  const auto work = [spec](const Context& context, const Tensors& in) {
    return Tensors{in[0], run_experts(context, spec, in[1], in[2])};
  };
  const auto collect = [](const Context& context, const Tensors& in) {
    return Tensors{in[0], add_up_answers(context, in[1])};
  };
  const auto finish = [spec](const Context& context, const Tensors& in) {
    return Tensors{in[0].add(dropout(context, in[1], spec.down))};
  };
  return {.phases = {{enter, Exchange::split},
                     {route, Exchange::dispatch},
                     {work, Exchange::combine},
                     {collect, Exchange::join},
                     {finish}},
          .sends_for_products = true};
}

}  // namespace shardwright
