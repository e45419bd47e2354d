#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "comm/c10d/c10d_transport.h"
#include "gpu/gpu.h"

namespace shardwright {

inline std::unique_ptr<Transport> make_nccl_transport(const RankSeat& seat, at::Device device) {
  return make_c10d_transport(seat, device, [](const auto& store, const auto& members, int index) {
    return make_nccl_backend(store, index, static_cast<int>(members.size()));
  });
}

/// NCCL refuses two ranks on one GPU, unless it takes them for separate machines.
inline std::unique_ptr<Transport> make_nccl_transport_on_one_gpu(const RankSeat& seat) {
  setenv("NCCL_HOSTID", std::to_string(seat.rank).c_str(), 1);
  setenv("NCCL_NET", "Socket", 1);
  setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
  return make_nccl_transport(seat, {at::kCUDA, 0});
}

}  // namespace shardwright
