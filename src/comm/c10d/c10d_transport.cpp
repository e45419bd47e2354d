#include "comm/c10d/c10d_transport.h"

#include <ATen/ops/zeros.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include <algorithm>
#include <thread>

#include "base/log.h"
#include "comm/c10d/rendezvous_store.h"

namespace shardwright {
namespace {

using Tensors = std::vector<at::Tensor>;
using Work = c10::intrusive_ptr<c10d::Work>;

class WorkOperation : public Operation {
 public:
  WorkOperation(Work work, Tensors tensors)
      : work_(std::move(work)), tensors_(std::move(tensors)) {}

  bool poll() override {
    if (work_ && work_->isCompleted()) wait();
    return !work_;
  }
  void wait() override {
    if (work_) std::exchange(work_, {})->wait();
  }

 private:
  Work work_;
  Tensors tensors_;
};

bool all_equal(const Counts& counts) {
  return std::ranges::count(counts, counts[0]) == std::ssize(counts);
}

class C10dGroup : public Communicator {
 public:
  explicit C10dGroup(c10d::Backend& backend)
      : Communicator(backend.getRank(), backend.getSize()), backend_(backend) {}

 protected:
  Handle start(Collective collective) override {
    return std::make_unique<WorkOperation>(issue(collective),
                                           Tensors{collective.input, collective.output});
  }

  // One coalesced group, which NCCL runs as a single kernel, so no message waits behind another.
  Handle start(std::vector<Message> messages) override {
    Tensors held;
    backend_.startCoalescing();
    for (const auto& [direction, peer, tensor] : messages) {
      Tensors one = {held.emplace_back(tensor)};
      if (direction == Message::Direction::send) {
        backend_.send(one, peer, /*tag=*/0);
      } else {
        backend_.recv(one, peer, /*tag=*/0);
      }
    }
    return std::make_unique<WorkOperation>(backend_.endCoalescing(), std::move(held));
  }

 private:
  // Equal parts take the back end's native algorithms; unequal ones its list forms, on views.
  Work issue(Collective& collective) {
    Tensors input = {collective.input.view(-1)};
    Tensors output = {collective.output.view(-1)};
    switch (collective.kind) {
      case Collective::Kind::all_reduce:
        return backend_.allreduce(output);
      case Collective::Kind::broadcast:
        return backend_.broadcast(output, {.rootRank = collective.root});
      case Collective::Kind::all_gather: {
        if (all_equal(collective.output_counts))
          return backend_._allgather_base(output[0], input[0]);
        std::vector<Tensors> parts = {output[0].split_with_sizes(collective.output_counts)};
        return backend_.allgather(parts, input);
      }
      case Collective::Kind::reduce_scatter: {
        if (all_equal(collective.input_counts))
          return backend_._reduce_scatter_base(output[0], input[0]);
        std::vector<Tensors> parts = {input[0].split_with_sizes(collective.input_counts)};
        return backend_.reduce_scatter(output, parts);
      }
      case Collective::Kind::all_to_all:
        break;
    }
    return backend_.alltoall_base(output[0], input[0], collective.output_counts,
                                  collective.input_counts);
  }

  c10d::Backend& backend_;
};

void abort_if_open(const c10::weak_intrusive_ptr<c10d::Backend>& weak) {
  try {
    if (const auto backend = weak.lock()) backend->abort();
  } catch (const std::exception& error) {
    log_warning("could not abort a lost group: {}", error.what());
  }
}

class C10dTransport : public Transport {
 public:
  C10dTransport(const Rendezvous& rendezvous, c10::Device device, BackendMaker make_backend)
      : rendezvous_(rendezvous), device_(device), make_backend_(std::move(make_backend)) {}

  // After a failure, destroying a back end would wait for peers that will never answer.
  ~C10dTransport() override {
    for (auto& backend : backends_) backend.release();
  }

  std::unique_ptr<Communicator> make_group(const std::string& name,
                                           const std::vector<int>& members) override {
    const auto store = c10::make_intrusive<c10d::PrefixStore>(name, store_);
    c10d::Backend& backend = *backends_.emplace_back(
        make_backend_(store, members, index_in(members, rendezvous_.rank())));
    // Each on a thread of its own, since one's abort may wait for another's.
    rendezvous_.lifeline().on_end(rendezvous_.generation(),
                                  [weak = c10::weak_intrusive_ptr(backends_.back())] {
                                    std::thread(abort_if_open, weak).detach();
                                  });
    // NCCL connects a group in its first operation, which every member must join. A batch of
    // messages would not do, since it involves only neighbours.
    Tensors greeting = {at::zeros({1}, device_)};
    backend.allreduce(greeting)->wait();
    return std::make_unique<C10dGroup>(backend);
  }

  void progress() override {}  // Back ends move data on their own threads or streams.

  std::string describe_link(int /*rank*/) override { return backends_.front()->getBackendName(); }

  void close() override {
    for (const auto& backend : backends_) backend->shutdown();
    backends_.clear();
  }

 private:
  Rendezvous rendezvous_;
  c10::intrusive_ptr<c10d::Store> store_ = c10::make_intrusive<RendezvousStore>(rendezvous_);
  c10::Device device_;
  BackendMaker make_backend_;
  std::vector<c10::intrusive_ptr<c10d::Backend>> backends_;
};

}  // namespace

std::unique_ptr<Transport> make_c10d_transport(const RankSeat& seat, c10::Device device,
                                               BackendMaker make_backend) {
  return std::make_unique<C10dTransport>(seat.rendezvous, device, std::move(make_backend));
}

}  // namespace shardwright
