#include "comm/ucx/messenger.h"

#include <fmt/ranges.h>

#include <array>
#include <set>
#include <span>
#include <utility>

#include "base/error.h"

namespace shardwright {
namespace {

template <typename Error = LinkFailure>
void check(ucs_status_t status, std::string_view what) {
  if (status != UCS_OK) throw Error("UCX could not {}: {}", what, ucs_status_string(status));
}

ucp_tag_t tag_of(uint32_t channel, int sender) {
  return ucp_tag_t{channel} << 32 | static_cast<uint32_t>(sender);
}

}  // namespace

UcxMessenger::Request::Request(ucs_status_ptr_t request) : request_(request) {
  if (UCS_PTR_IS_ERR(request)) check(UCS_PTR_STATUS(request), "post a message");
}

bool UcxMessenger::Request::done() {
  if (request_ == nullptr) return true;
  const ucs_status_t status = ucp_request_check_status(request_);
  if (status == UCS_INPROGRESS) return false;
  ucp_request_free(std::exchange(request_, nullptr));
  check(status, "deliver a message");
  return true;
}

UcxMessenger::UcxMessenger(const Rendezvous& rendezvous)
    : rank_(rendezvous.rank()), endpoints_(rendezvous.ranks()) {
  const ucp_params_t features{.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
  check<Failure>(ucp_init(&features, nullptr, &context_), "start (check any UCX_* variables)");
  const ucp_worker_params_t defaults{};
  check<Failure>(ucp_worker_create(context_, &defaults, &worker_), "create a worker");

  ucp_worker_attr_t worker{.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
  check(ucp_worker_query(worker_, &worker), "find its address");
  addresses_ = rendezvous.exchange(
      "addresses", {reinterpret_cast<const char*>(worker.address), worker.address_length});
  ucp_worker_release_address(worker_, worker.address);
}

ucp_ep_h UcxMessenger::endpoint(int rank) {
  if (endpoints_[rank] == nullptr) {
    // Without a handler, UCX aborts this process when the peer dies. With one, requests fail.
    const ucp_ep_params_t peer{
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = reinterpret_cast<const ucp_address_t*>(addresses_[rank].data()),
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {[](void*, ucp_ep_h, ucs_status_t) {}, nullptr}};
    check(ucp_ep_create(worker_, &peer, &endpoints_[rank]), fmt::format("reach rank {}", rank));
  }
  return endpoints_[rank];
}

UcxMessenger::Request UcxMessenger::send(int to, uint32_t channel, const void* data, size_t bytes) {
  // A synchronous send ends only once it is matched, so no size of message is ever buffered.
  const ucp_request_param_t defaults{};
  return Request(
      ucp_tag_send_sync_nbx(endpoint(to), data, bytes, tag_of(channel, rank_), &defaults));
}

UcxMessenger::Request UcxMessenger::receive(int from, uint32_t channel, void* data, size_t bytes) {
  const ucp_request_param_t defaults{};
  return Request(
      ucp_tag_recv_nbx(worker_, data, bytes, tag_of(channel, from), ~ucp_tag_t{0}, &defaults));
}

std::string UcxMessenger::describe_link(int rank) {
  std::array<ucp_transport_entry_t, 16> entries{};
  ucp_ep_attr_t link{.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS,
                     .transports = {entries.data(), entries.size(), sizeof entries[0]}};
  check(ucp_ep_query(endpoint(rank), &link), "describe a link");
  std::set<std::string> names;
  for (const auto& [transport, device] : std::span(entries).first(link.transports.num_entries)) {
    names.insert(std::string_view(device) == "memory" ? "shared memory"
                                                      : fmt::format("{} on {}", transport, device));
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

void UcxMessenger::progress() {
  while (ucp_worker_progress(worker_) != 0) {
  }
}

}  // namespace shardwright
