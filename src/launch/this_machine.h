#pragma once

#include <string>
#include <vector>

#include "launch/launch.h"
#include "launch/roster.h"

namespace shardwright {

/// What this launcher tells the others. It lacks only its address.
Machine describe_this_machine(const Launch& launch);

/// The active InfiniBand and RoCE ports, as UCX names them: "mlx5_0:1".
std::vector<std::string> rdma_ports(const std::filesystem::path& devices = "/sys/class/infiniband");

/// The NVLink domain that the output of `nvidia-smi -q` names, or "" if there is none. It is in the
/// form of Kubernetes's nvidia.com/gpu.clique label.
std::string nvlink_domain(const std::string& report);

}  // namespace shardwright
