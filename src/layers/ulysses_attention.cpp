#include <ATen/ops/cat.h>

#include "comm/rows.h"
#include "layers/striped_attention.h"
#include "ops/autograd.h"

namespace shardwright {
namespace {

using at::Tensor;

// Deals the query heads out, each with the KV head that it reads. So a KV head may go to several
// ranks, whose gradients for it are added.
class HeadTrade {
 public:
  HeadTrade(const Context& context, AttentionForm form)
      : group_(context.peers.stripes), order_(context.batch.stripe_order), form_(std::move(form)) {}

  AttentionForm own_form() const {
    const Range heads = heads_of(group_.index());
    AttentionForm own = form_;
    own.kv_head_of.clear();
    for (int64_t head = heads.begin; head < heads.end; ++head) {
      own.kv_head_of.push_back(form_.kv_head_of[head] - form_.kv_head_of[heads.begin]);
    }
    return own;
  }

  Tensor gather_qkv(const Tensor& qkv) const {
    return gather([&](int member) { return at::cat(qkv_of(member, qkv), 1); });
  }
  Tensor gather_output(const Tensor& output) const {
    return gather([&](int member) { return channels(output, heads_of(member)); });
  }

  Tensor return_output(const Tensor& output) const {
    return at::cat(give_back(output, [&](int member) { return heads_of(member).size(); }), 1);
  }
  Tensor return_qkv(const Tensor& gradient) const {
    const Tensors parts = give_back(gradient, [&](int member) {
      return heads_of(member).size() + 2 * kv_heads_of(member).size();
    });
    Tensor sum = gradient.new_zeros(
        {parts[0].size(0), (form_.heads() + 2 * form_.kv_heads()) * form_.head_size});
    for (int member = 0; member < group_.size(); ++member) {
      int64_t first = 0;
      for (const Tensor& place : qkv_of(member, sum)) {
        place.add_(parts[member].narrow(1, first, place.size(1)));
        first += place.size(1);
      }
    }
    return sum;
  }

 private:
  Range heads_of(int member) const { return even_part(form_.heads(), group_.size(), member); }
  Range kv_heads_of(int member) const {
    const Range heads = heads_of(member);
    if (heads.empty()) return {};
    return {form_.kv_head_of[heads.begin], form_.kv_head_of[heads.end - 1] + 1};
  }
  Tensor channels(const Tensor& rows, Range heads) const {
    return rows.slice(1, heads.begin * form_.head_size, heads.end * form_.head_size);
  }
  Tensors qkv_of(int member, const Tensor& qkv) const {
    const Range keys = kv_heads_of(member).shifted(form_.heads());
    return {channels(qkv, heads_of(member)), channels(qkv, keys),
            channels(qkv, keys.shifted(form_.kv_heads()))};
  }

  template <typename Part>
  Tensor gather(Part part_for) const {
    Tensors parts(group_.size());
    for (int member = 0; member < group_.size(); ++member) parts[member] = part_for(member);
    const Tensor by_stripe = trade_for_all_rows(group_, parts, order_.size(0));
    return by_stripe.new_empty(by_stripe.sizes()).index_copy_(0, order_, by_stripe);
  }

  template <typename Heads>
  Tensors give_back(const Tensor& rows, Heads heads_at) const {
    Counts widths(group_.size());
    for (int member = 0; member < group_.size(); ++member) {
      widths[member] = heads_at(member) * form_.head_size;
    }
    return trade_for_all_columns(group_, rows.index_select(0, order_), widths);
  }

  Communicator& group_;
  Tensor order_;
  AttentionForm form_;
};

}  // namespace

Tensor attend_by_heads(const Context& context, const Tensor& qkv, const AttentionForm& form) {
  const Kernels& kernels = context.kernels;
  const HeadTrade trade(context, form);
  const AttentionForm own = trade.own_form();
  const Tensor rows = trade.gather_qkv(qkv.detach());
  // With no heads, every tensor here has no columns.
  const Kernels::Attended attended =
      own.heads() > 0 ? kernels.attend(rows, own) : Kernels::Attended{rows};
  const auto backward = [&kernels, trade, own, rows, attended](const Tensor& gradient) {
    const Tensor upstream = trade.gather_output(gradient);
    return trade.return_qkv(own.heads() > 0 ? kernels.attend_backward(upstream, rows, attended, own)
                                            : rows);
  };
  return record(qkv, trade.return_output(attended.output), backward);
}

}  // namespace shardwright
