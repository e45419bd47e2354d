#include <fmt/ranges.h>
#include <ucs/config/global_opts.h>

#include <algorithm>

#include "base/random.h"
#include "comm/transport.h"
#include "comm/ucx/collectives.h"
#include "comm/ucx/messenger.h"
#include "files/environment.h"

namespace shardwright {
namespace {

// On one host nothing listens. Across hosts UCX picks the fastest of what it is allowed.
void choose_transports(const Network& network) {
  std::vector<std::string> transports = {"self"};
  std::vector<std::string> devices = network.rdma_ports;
  if (network.shared_memory) transports.emplace_back("sm");
  if (network.spans_hosts) transports.emplace_back("tcp");
  if (!devices.empty()) transports.emplace_back("ib");
  devices.push_back(network.interface);
  default_variable("UCX_TLS", fmt::to_string(fmt::join(transports, ",")));
  default_variable("UCX_NET_DEVICES", fmt::to_string(fmt::join(devices, ",")));
  // Over TCP nothing is gained by asking before sending, and a third of the bandwidth is lost.
  const bool only_tcp = first_variable({"UCX_TLS"}) == "self,tcp";
  const bool some_tcp = network.spans_hosts && network.rdma_ports.empty();
  default_variable("UCX_RNDV_THRESH", only_tcp ? "2M" : some_tcp ? "intra:auto,inter:2M" : "auto");
}

// A user's own values win.
void set_default_settings() {
  for (const auto& [name, value] : {
           // UCC asks for error handling, and passes over shared memory unless that claims it.
           std::pair{"UCX_POSIX_ERROR_HANDLING", "y"},
           {"UCX_SYSV_ERROR_HANDLING", "y"},
           // Large messages over TCP are several times faster with large segments.
           {"UCX_TCP_TX_SEG_SIZE", "256K"},
           {"UCX_TCP_RX_SEG_SIZE", "256K"},
           // Only host memory comes here, so UCX need not watch what CUDA allocates.
           {"UCX_MEMTYPE_CACHE", "n"},
           {"UCC_CL_BASIC_TLS", "ucp"},
           // A large sum goes in pieces that stay in the cache, and need no fresh memory.
           {"UCC_TL_UCP_ALLREDUCE_SRA_KN_PIPELINE",
            "thresh=4M:fragsize=1M:nfrags=2:pdepth=2:ordered"},
       }) {
    default_variable(name, value);
  }
  // The settings of a transport that is not in use deserve no warning.
  ucs_global_opts_set_value("WARN_UNUSED_ENV_VARS", "n");
}

// UCC cannot cancel a collective, and destroying its context hangs once a member has died. So its
// objects, and UCX's, are abandoned rather than destroyed, and the process's end frees them.
class UcxTransport : public Transport {
 public:
  explicit UcxTransport(const Rendezvous& rendezvous)
      : rendezvous_(rendezvous), messenger_(rendezvous), collectives_(rendezvous) {}

  std::unique_ptr<Communicator> make_group(const std::string& name,
                                           const std::vector<int>& members) override;

  void progress() override {
    rendezvous_.check();
    messenger_.progress();
    collectives_.progress();
  }

  std::string describe_link(int rank) override { return messenger_.describe_link(rank); }
  UcxMessenger& messenger() { return messenger_; }

 private:
  Rendezvous rendezvous_;
  UcxMessenger messenger_;
  UccContext collectives_;
};

struct MessageBatch {
  std::vector<Message> messages;
  std::vector<UcxMessenger::Request> requests;

  bool done() { return std::ranges::all_of(requests, &UcxMessenger::Request::done); }
  bool has_outputs() {
    for (size_t index = 0; index < messages.size(); ++index) {
      const bool receives = messages[index].direction == Message::Direction::receive;
      if (receives && !requests[index].done()) return false;
    }
    return true;
  }
};

// Nothing moves unless someone polls, so waiting for one operation drives them all.
template <typename Request>
class Polled : public Operation {
 public:
  template <typename... Args>
  explicit Polled(Transport& transport, Args&&... args)
      : transport_(transport), request_(std::make_unique<Request>(std::forward<Args>(args)...)) {}
  // A peer may yet write into an abandoned operation's tensors, so their memory is never reused.
  ~Polled() override {
    if (!done_) std::ignore = request_.release();
  }

  bool poll() override {
    transport_.progress();
    return done_ = request_->done();
  }
  void wait() override {
    poll_until([this] { return poll(); });
  }
  void wait_for_outputs() override {
    poll_until([this] { return poll() || request_->has_outputs(); });
  }

 private:
  Transport& transport_;
  std::unique_ptr<Request> request_;
  bool done_ = false;
};

class UcxGroup : public Communicator {
 public:
  UcxGroup(UcxTransport& transport, std::vector<int> members, int index, ucc_team_h team,
           uint32_t channel)
      : Communicator(index, static_cast<int>(members.size())),
        transport_(transport),
        members_(std::move(members)),
        team_(team),
        channel_(channel) {}

 protected:
  Handle start(Collective collective) override {
    return std::make_unique<Polled<UccRequest>>(transport_, team_, std::move(collective));
  }

  Handle start(std::vector<Message> messages) override {
    UcxMessenger& messenger = transport_.messenger();
    MessageBatch batch{.messages = std::move(messages)};
    for (const auto& [direction, peer, tensor] : batch.messages) {
      batch.requests.push_back(
          direction == Message::Direction::send
              ? messenger.send(members_[peer], channel_, tensor.data_ptr(), tensor.nbytes())
              : messenger.receive(members_[peer], channel_, tensor.data_ptr(), tensor.nbytes()));
    }
    return std::make_unique<Polled<MessageBatch>>(transport_, std::move(batch));
  }

 private:
  UcxTransport& transport_;
  std::vector<int> members_;
  ucc_team_h team_;
  uint32_t channel_;
};

std::unique_ptr<Communicator> UcxTransport::make_group(const std::string& name,
                                                       const std::vector<int>& members) {
  const int index = index_in(members, rendezvous_.rank());
  ucc_team_h team = collectives_.start_team(name, members, index);
  poll_until([&] {
    progress();
    return UccContext::is_ready(team);
  });
  const auto channel = static_cast<uint32_t>(RandomStream(0, name).bits(0));  // A hash of the name.
  return std::make_unique<UcxGroup>(*this, members, index, team, channel);
}

}  // namespace

std::unique_ptr<Transport> make_ucx_transport(const RankSeat& seat) {
  choose_transports(seat.network());
  set_default_settings();
  return std::make_unique<UcxTransport>(seat.rendezvous);
}

}  // namespace shardwright
