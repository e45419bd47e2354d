#pragma once

#include <functional>

#include "layers/batch.h"
#include "serve/steps.h"

namespace shardwright {

/// The rows whose logits a step wants.
std::vector<int64_t> drawn_rows(const Step& step);

/// A stage's GPU kernels, recorded once for all steps with as many tokens and draws. In decoding,
/// queueing hundreds of kernels one by one takes the host longer than the GPU takes to run them.
class RecordedStep {
 public:
  /// Runs the stage's units, from the hidden state if it is not the first.
  using Pass = std::function<at::Tensor(const Batch&, const at::Tensor& hidden)>;

  /// Whether it only decodes, and for few sequences. Other steps keep the GPU busy as they are.
  static bool suits(const Step& step);

  RecordedStep(const Pass& pass, const Step& first, const at::Tensor& hidden,
               const Capacity& capacity, at::Device device);

  /// The result lasts until the next call.
  at::Tensor run(const Step& step, const at::Tensor& hidden);

 private:
  void set_inputs(const Step& step, const at::Tensor& hidden);

  // A recording holds addresses, so these stay where they are.
  Batch batch_;
  at::Tensor numbers_;  // All of the batch's tensors, end to end, so that one copy sets them.
  at::Tensor hidden_;
  at::Tensor output_;
  std::function<void()> replay_;
};

}  // namespace shardwright
