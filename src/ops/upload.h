#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/tensor.h>

#include <vector>

namespace shardwright {

/// `values` as a tensor on `device`. The copy goes through pinned memory, so the host does not wait
/// for the work already queued there.
template <typename Value>
at::Tensor upload(const std::vector<Value>& values, at::Device device) {
  at::Tensor host = at::tensor(values);
  if (device.is_cpu()) return host;
  return host.pin_memory().to(device, host.scalar_type(), /*non_blocking=*/true);
}

}  // namespace shardwright
