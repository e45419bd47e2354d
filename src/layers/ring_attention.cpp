#include <ATen/ops/cat.h>

#include <cmath>

#include "comm/rows.h"
#include "layers/striped_attention.h"
#include "ops/autograd.h"
#include "ops/upload.h"

namespace shardwright {
namespace {

using at::Tensor;

// This rank's queries with one stripe's keys and values, as the attention kernels take them.
struct Meeting {
  Tensor qkv;
  AttentionForm form;
  Tensor blind_rows;
  Range key_rows;  // Where the stripe's first rows lie in `qkv`. Nobody here sees any after them.
};

class Ring {
 public:
  Ring(const Context& context, const Tensor& qkv, AttentionForm form)
      : kernels_(context.kernels),
        group_(context.peers.stripes),
        stripes_(context.batch.stripes),
        qkv_(qkv),
        form_(std::move(form)),
        query_width_(form_.heads() * form_.head_size) {}

  Kernels::Attended attend() const {
    Kernels::Attended total{qkv_.new_zeros({qkv_.size(0), query_width_}, at::kFloat),
                            qkv_.new_full({form_.heads(), qkv_.size(0)}, -INFINITY, at::kFloat)};
    for_each_turn([&](int turn, const Tensor& kv) {
      const std::optional<Meeting> meeting = meet(turn, kv);
      if (!meeting) return;
      const Kernels::Attended part = kernels_.attend(meeting->qkv, meeting->form);
      part.log_sum_exp.index_fill_(1, meeting->blind_rows, -INFINITY);
      merge(total, part);
    });
    return {total.output.type_as(qkv_), total.log_sum_exp};
  }

  // A stripe's gradient follows its keys one turn behind, and is home after the last.
  Tensor attend_backward(const Tensor& gradient, const Kernels::Attended& attended) const {
    const Tensor for_queries = qkv_.new_zeros({qkv_.size(0), query_width_}, at::kFloat);
    Incoming for_kv{qkv_.new_zeros({qkv_.size(0), qkv_.size(1) - query_width_}, at::kFloat)};
    for_each_turn([&](int turn, const Tensor& kv) {
      const std::optional<Meeting> meeting = meet(turn, kv);
      Tensor part;
      if (meeting) {
        // Against an infinite total, every weight of a row is zero.
        const Tensor totals = attended.log_sum_exp.index_fill(1, meeting->blind_rows, INFINITY);
        part = kernels_.attend_backward(gradient, meeting->qkv, {attended.output, totals},
                                        meeting->form);
        for_queries.add_(part.slice(1, 0, query_width_));
      }
      const Tensor sum = arrived(for_kv);
      if (meeting) {
        const auto [begin, end] = meeting->key_rows;
        sum.slice(0, 0, end - begin).add_(part.slice(0, begin, end).slice(1, query_width_));
      }
      for_kv = pass_on(turn, sum);
    });
    return at::cat({for_queries, arrived(for_kv)}, 1).type_as(qkv_);
  }

 private:
  int stripe_at(int turn) const { return (group_.index() + group_.size() - turn) % group_.size(); }

  // Sends what belongs to this turn's stripe to the next rank, and receives the next turn's.
  Incoming pass_on(int turn, const Tensor& rows) const {
    const Tensor next = rows.new_empty({stripes_.rows(stripe_at(turn + 1)), rows.size(1)});
    return {next, group_.post({{Message::Direction::send, stripe_at(group_.size() - 1), rows},
                               {Message::Direction::receive, stripe_at(1), next}})};
  }

  // It waits for the send too, which frees that stripe.
  static Tensor arrived(Incoming& incoming) {
    if (incoming.arrival) incoming.arrival->wait();
    return incoming.wait();
  }

  template <typename Visit>
  void for_each_turn(Visit visit) const {
    Incoming next{qkv_.slice(1, query_width_).contiguous()};
    for (int turn = 0; turn < group_.size(); ++turn) {
      const Tensor kv = arrived(next);
      if (turn + 1 < group_.size()) next = pass_on(turn, kv);
      visit(turn, kv);
    }
  }

  // Nothing, if no query sees any of the keys.
  std::optional<Meeting> meet(int turn, const Tensor& kv) const {
    StripeMask mask =
        mask_between(stripes_, group_.index(), stripe_at(turn), form_.documents, form_.window);
    if (mask.documents.size() == mask.blind_rows.size()) return std::nullopt;
    Meeting meeting{qkv_,
                    form_,
                    upload(mask.blind_rows, qkv_.device()),
                    {mask.shift, std::min(kv.size(0) + mask.shift, qkv_.size(0))}};
    meeting.form.documents = std::move(mask.documents);
    meeting.form.window = mask.window;
    if (turn == 0) return meeting;
    // A row that this leaves with its own keys is blind.
    meeting.qkv = qkv_.clone();
    const auto [begin, end] = meeting.key_rows;
    meeting.qkv.slice(0, begin, end).slice(1, query_width_).copy_(kv.slice(0, 0, end - begin));
    return meeting;
  }

  // Each output is a mean, weighted by its own sum of exponentials.
  void merge(const Kernels::Attended& total, const Kernels::Attended& part) const {
    const Tensor both = total.log_sum_exp.logaddexp(part.log_sum_exp);
    const auto share = [&](const Tensor& one) { return one.sub(both).exp_().t().unsqueeze(2); };
    const auto heads = [&](const Tensor& rows) {
      return rows.unflatten(1, {form_.heads(), form_.head_size});
    };
    heads(total.output)
        .mul_(share(total.log_sum_exp))
        .addcmul_(heads(part.output), share(part.log_sum_exp));
    total.log_sum_exp.copy_(both);
  }

  const Kernels& kernels_;
  Communicator& group_;
  Stripes stripes_;
  Tensor qkv_;
  AttentionForm form_;
  int64_t query_width_;
};

}  // namespace

Tensor attend_round_ring(const Context& context, const Tensor& qkv, const AttentionForm& form) {
  const Ring ring(context, qkv.detach(), form);
  const Kernels::Attended attended = ring.attend();
  return record(qkv, attended.output, [ring, attended](const Tensor& gradient) {
    return ring.attend_backward(gradient, attended);
  });
}

}  // namespace shardwright
