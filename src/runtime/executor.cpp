#include "runtime/executor.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <ranges>

namespace shardwright {
namespace {

class Execution {
 public:
  Execution(const Executor& executor, const Program& program, std::span<const Batch> batches)
      : rank_(executor), program_(program), batches_(batches) {}

  at::Tensor run() {
    const at::AutoGradMode recording(program_.has_backward);
    for (const Action& action : program_.actions[rank_.pipeline_group.index()]) {
      std::visit([this](const auto& kind) { perform(kind); }, action);
    }
    for (const auto& operation : posted_) operation->wait();
    return loss_;
  }

 private:
  // The input of a computation, and the receive that must end before it can be read.
  struct Input {
    at::Tensor tensor;
    std::shared_ptr<Operation> arrival;
  };

  void perform(const Compute& compute) {
    Tensors values = take_input(compute);
    values = compute.pass == Pass::forward ? forward(compute, std::move(values))
                                           : backward(compute, std::move(values));
    const Compute consumer = consumer_of(compute);
    if (consumer.stage == program_.stages) {
      loss_.add_(values.front());
      // The loss's gradient with respect to itself starts the backward pass.
      inputs_[{Pass::backward, compute.stage, compute.microbatch}] = {values.front().new_ones({})};
    } else if (consumer.stage >= 0) {
      inputs_[consumer] = {values.front().contiguous()};
    }
  }

  void perform(const Post& post) {
    std::vector<Message> messages;
    for (const auto& [direction, peer, consumer] : post.transfers) {
      if (direction == Transfer::Direction::send) {
        messages.push_back({Message::Direction::send, peer, take_input(consumer).front()});
      } else {
        const int64_t tokens = batches_[consumer.microbatch].size();
        inputs_[consumer].tensor = at::empty({tokens, rank_.model.hidden_size}, rank_.activations);
        messages.push_back({Message::Direction::receive, peer, inputs_[consumer].tensor});
      }
    }
    posted_.push_back(rank_.pipeline_group.post(std::move(messages)));
    for (const auto& [direction, peer, consumer] : post.transfers) {
      if (direction == Transfer::Direction::receive) inputs_[consumer].arrival = posted_.back();
    }
  }

  Tensors take_input(const Compute& compute) {
    const auto input = inputs_.extract(compute);
    if (!input) return {};  // The first stage starts from the tokens.
    if (input.mapped().arrival) input.mapped().arrival->wait();
    return {input.mapped().tensor};
  }

  Tensors forward(const Compute& compute, Tensors values) {
    const Context context{rank_.model, batches_[compute.microbatch], rank_.kernels, rank_.weights,
                          rank_.tensor_group};
    std::vector<Graph>& graphs = graphs_[{compute.stage, compute.microbatch}];
    for (const Phase& phase : rank_.stages.at(compute.stage)) {
      const auto run_phase = [&](const Tensors& inputs) { return phase.compute(context, inputs); };
      values = program_.has_backward ? graphs.emplace_back().forward(run_phase, std::move(values))
                                     : run_phase(values);
      if (phase.exchange == Exchange::sum) sum_over_tensor_ranks(values.back());
      advance_transfers();
    }
    return values;
  }

  Tensors backward(const Compute& compute, Tensors gradients) {
    auto graphs = std::move(graphs_.extract({compute.stage, compute.microbatch}).mapped());
    for (const Phase& phase : std::views::reverse(rank_.stages.at(compute.stage))) {
      if (phase.exchange == Exchange::fan_out) sum_over_tensor_ranks(gradients.back());
      gradients = graphs.back().backward(gradients);
      graphs.pop_back();
      advance_transfers();
    }
    return gradients;
  }

  void sum_over_tensor_ranks(const at::Tensor& partial) const {
    rank_.tensor_group.all_reduce(partial)->wait();
  }

  // A polled transport moves messages only when asked, and a finished send frees its tensor.
  void advance_transfers() {
    std::erase_if(posted_, [](const auto& operation) { return operation->poll(); });
  }

  const Executor& rank_;
  const Program& program_;
  std::span<const Batch> batches_;

  std::map<Compute, Input> inputs_;
  std::map<std::pair<int, int>, std::vector<Graph>> graphs_;  // By stage and microbatch.
  std::vector<std::shared_ptr<Operation>> posted_;
  at::Tensor loss_ = at::zeros({}, rank_.activations.dtype(at::kDouble));
};

}  // namespace

at::Tensor Executor::run(const Program& program, std::span<const Batch> batches) const {
  return Execution(*this, program, batches).run();
}

}  // namespace shardwright
