#pragma once

#include <c10/core/Device.h>
#include <c10/util/intrusive_ptr.h>

#include <functional>

#include "comm/transport.h"

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

namespace shardwright {

/// Makes the back end of one group, given a store of that group's own.
using BackendMaker = std::function<c10::intrusive_ptr<c10d::Backend>(
    const c10::intrusive_ptr<c10d::Store>& store, const std::vector<int>& members, int index)>;

/// Groups over a c10d back end, for tensors on `device`. With NCCL each group works on its own
/// stream, and waiting orders the computing stream after it without blocking the host.
///
/// When the generation ends the back ends are aborted, which frees a host that waits for its GPU.
/// Their outputs are then garbage: check the generation before trusting one.
std::unique_ptr<Transport> make_c10d_transport(const RankSeat& seat, c10::Device device,
                                               BackendMaker make_backend);

}  // namespace shardwright
