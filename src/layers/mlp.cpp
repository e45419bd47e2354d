#include "layers/basic_ops.h"

namespace shardwright {

using at::Tensor;

Unit make_unit(const MlpSpec& spec) {
  const auto rest = [spec](const Context& context, const Tensor& up) {
    const Kernels& kernels = context.kernels;
    const bool gated = spec.activation == Activation::swiglu;
    const Tensor saved = up.detach();
    const auto activate = [&kernels, gated, saved] {
      return gated ? kernels.swiglu(saved) : kernels.gelu(saved);
    };
    const Tensor activated =
        record(up, activate(), [&kernels, gated, saved](const Tensor& gradient) {
          return gated ? kernels.swiglu_backward(gradient, saved)
                       : kernels.gelu_backward(gradient, saved);
        });
    // The activation is wide and cheap, so backward makes it again rather than keeping it.
    return project(context, activated, spec.down.weight, activate);
  };
  return residual_unit(spec.norm, spec.up, rest, spec.down.bias);
}

}  // namespace shardwright
