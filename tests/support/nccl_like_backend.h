#pragma once

#include <ATen/ops/cat.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "comm/c10d/c10d_transport.h"
#include "comm/staged.h"

namespace shardwright {

/// A c10d back end on CPU tensors that holds its caller to NCCL's rules, so that the adapter is
/// tested without a GPU. Its group is strict: nothing is buffered, and results come only on `wait`.
/// When a peer is lost, an operation hangs until it is aborted, and then ends with garbage.
class NcclLikeBackend : public c10d::Backend {
 public:
  using Tensors = std::vector<at::Tensor>;
  using WorkPointer = c10::intrusive_ptr<c10d::Work>;

  NcclLikeBackend(std::shared_ptr<Transport> transport, std::unique_ptr<Communicator> group)
      : Backend(group->index(), group->size()),
        transport_(std::move(transport)),
        group_(make_strict(std::move(group))) {}

  WorkPointer allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    TORCH_CHECK(options.reduceOp == c10d::ReduceOp::SUM && options.asyncOp);
    return work([&] { return group_->all_reduce(tensors.at(0)); });
  }
  WorkPointer broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    return work(
        [&] { return group_->broadcast(tensors.at(0), static_cast<int>(options.rootRank)); });
  }
  WorkPointer _allgather_base(at::Tensor& output, at::Tensor& input,
                              const c10d::AllgatherOptions& /*options*/) override {
    return work([&] { return group_->all_gather(output, input, Counts(size_, input.numel())); });
  }
  WorkPointer _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                   const c10d::ReduceScatterOptions& /*options*/) override {
    return work(
        [&] { return group_->reduce_scatter(output, input, Counts(size_, output.numel())); });
  }
  WorkPointer allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                        const c10d::AllgatherOptions& /*options*/) override {
    const Tensors& parts = outputs.at(0);
    const at::Tensor whole = at::cat(parts);
    const auto start = [&] { return group_->all_gather(whole, inputs.at(0), counts_of(parts)); };
    return work(start, [parts, whole] {
      const Tensors results = whole.split_with_sizes(counts_of(parts));
      for (size_t index = 0; index < parts.size(); ++index) parts[index].copy_(results[index]);
    });
  }
  WorkPointer reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                             const c10d::ReduceScatterOptions& /*options*/) override {
    return work([&] {
      return group_->reduce_scatter(outputs.at(0), at::cat(inputs.at(0)), counts_of(inputs[0]));
    });
  }
  WorkPointer alltoall_base(at::Tensor& output, at::Tensor& input, Counts& output_rows,
                            Counts& input_rows, const c10d::AllToAllOptions& /*options*/) override {
    TORCH_CHECK(input.dim() == 1 && output.dim() == 1, "the splits count rows, not elements");
    return work([&] { return group_->all_to_all(output, input, output_rows, input_rows); });
  }

  void startCoalescing() override {
    TORCH_CHECK(connected_, "a group's first operation must involve every member");
    batch_.emplace();
  }
  WorkPointer send(Tensors& tensors, int peer, int /*tag*/) override {
    return add({Message::Direction::send, peer, tensors.at(0)});
  }
  WorkPointer recv(Tensors& tensors, int peer, int /*tag*/) override {
    return add({Message::Direction::receive, peer, tensors.at(0)});
  }
  WorkPointer endCoalescing() override {
    return work([&] { return group_->post(std::exchange(batch_, std::nullopt).value()); });
  }

  void abort() override { aborted_ = true; }

 private:
  struct Work : c10d::Work {
    Work(Handle started, std::function<void()> then)
        : handle(std::move(started)), finish(std::move(then)) {}
    bool isCompleted() override { return !handle || handle->poll(); }
    bool wait(std::chrono::milliseconds /*timeout*/) override {
      if (handle) handle->wait();
      finish();
      return true;
    }

    Handle handle;
    std::function<void()> finish;
  };

  static Counts counts_of(const Tensors& parts) {
    Counts counts;
    for (const at::Tensor& part : parts) counts.push_back(part.numel());
    return counts;
  }

  WorkPointer work(const std::function<Handle()>& start, std::function<void()> finish = [] {}) {
    connected_ = true;
    Handle handle;
    try {
      handle = start();
    } catch (const LinkFailure&) {
      poll_until([this] { return aborted_.load(); });
    } catch (const GenerationEnded&) {
      poll_until([this] { return aborted_.load(); });
    }
    return c10::make_intrusive<Work>(std::move(handle), std::move(finish));
  }

  // As with NCCL, only the batch has a Work.
  WorkPointer add(Message message) {
    batch_.value().push_back(std::move(message));
    return {};
  }

  std::shared_ptr<Transport> transport_;
  std::unique_ptr<Communicator> group_;
  std::optional<std::vector<Message>> batch_;
  bool connected_ = false;
  std::atomic<bool> aborted_ = false;
};

inline std::unique_ptr<Transport> make_nccl_like_transport(const RankSeat& seat) {
  const std::shared_ptr<Transport> ucx = make_ucx_transport(seat);
  return make_c10d_transport(
      seat, at::kCPU, [ucx](const auto& store, const auto& members, int index) {
        // As NCCL does with its id: member 0 names the group through the store, which is the
        // group's own.
        static int groups = 0;
        const std::string id = c10::str(c10::Join("-", members), "#", ++groups);
        if (index == 0) store->set("id", id);
        const std::string agreed = store->get_to_str("id");
        return c10::make_intrusive<NcclLikeBackend>(ucx, ucx->make_group(agreed, members));
      });
}

}  // namespace shardwright
