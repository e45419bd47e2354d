#include "layers/residual.h"

namespace shardwright {

using at::Tensor;

Unit make_unit(const MlpSpec& spec) {
  const bool gated = spec.activation == Activation::swiglu;
  const auto activate = [gated](const Context& context, const Tensor& up) {
    const Kernels& kernels = context.kernels;
    const Tensor saved = up.detach();
    return record(up, gated ? kernels.swiglu(saved) : kernels.gelu(saved),
                  [&kernels, gated, saved](const Tensor& gradient) {
                    return gated ? kernels.swiglu_backward(gradient, saved)
                                 : kernels.gelu_backward(gradient, saved);
                  });
  };
  // The activation is wide and cheap, so it is never kept.
  return residual_unit({.norm = spec.norm,
                        .first = spec.up,
                        .core = activate,
                        .recompute_core_from = Recompute::none,
                        .last = spec.down});
}

}  // namespace shardwright
