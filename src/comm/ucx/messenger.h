#pragma once

#include <ucp/api/ucp.h>

#include <cstdint>
#include <string>
#include <vector>

#include "launch/rendezvous.h"

namespace shardwright {

/// Sends and receives bytes over UCX, since UCC has only collectives. Messages from one rank on one
/// channel arrive in order.
class UcxMessenger {
 public:
  /// One message in flight.
  class Request {
   public:
    explicit Request(ucs_status_ptr_t request);
    /// Throws LinkFailure if the message could not be delivered.
    bool done();

   private:
    ucs_status_ptr_t request_;
  };

  explicit UcxMessenger(const Rendezvous& rendezvous);

  Request send(int to, uint32_t channel, const void* data, size_t bytes);
  Request receive(int from, uint32_t channel, void* data, size_t bytes);
  void progress();
  /// The transports and devices that UCX has chosen for reaching `rank`.
  std::string describe_link(int rank);

 private:
  ucp_ep_h endpoint(int rank);

  int rank_;
  ucp_context_h context_ = nullptr;
  ucp_worker_h worker_ = nullptr;
  std::vector<std::string> addresses_;
  std::vector<ucp_ep_h> endpoints_;  // Made on first use.
};

}  // namespace shardwright
