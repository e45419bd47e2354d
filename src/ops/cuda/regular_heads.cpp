#include "ops/cuda/regular_heads.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>

#include "ops/upload.h"

namespace shardwright {
namespace {

using at::Tensor;

bool has_equal_groups(const AttentionForm& form) {
  if (form.heads() % form.kv_heads() != 0) return false;
  for (int64_t head = 0; head < form.heads(); ++head) {
    if (form.kv_head_of[head] != head / (form.heads() / form.kv_heads())) return false;
  }
  return true;
}

}  // namespace

RegularHeads::RegularHeads(const AttentionForm& form, at::Device device) : form_(form) {
  if (!has_equal_groups(form)) kv_head_of_ = upload(form.kv_head_of, device);
}

Tensor RegularHeads::padded(const Tensor& rows) const {
  const Tensor heads = rows.unflatten(1, {-1, form_.head_size});
  const int64_t padding = divide_up(form_.head_size, 8) * 8 - form_.head_size;
  return padding == 0 ? heads : at::constant_pad_nd(heads, {0, padding});
}

Tensor RegularHeads::unpadded(const Tensor& heads) const {
  return heads.slice(2, 0, form_.head_size).flatten(1).contiguous();
}

RegularHeads::Parts RegularHeads::split(const Tensor& qkv) const {
  const auto parts =
      padded(qkv).split_with_sizes({form_.heads(), form_.kv_heads(), form_.kv_heads()}, 1);
  if (!kv_head_of_.defined()) return {parts[0], parts[1], parts[2]};
  return {parts[0], parts[1].index_select(1, kv_head_of_), parts[2].index_select(1, kv_head_of_)};
}

Tensor RegularHeads::join(const Parts& gradients) const {
  const auto gathered = [&](const Tensor& heads) {
    if (!kv_head_of_.defined()) return heads;
    const Tensor sums =
        heads.new_zeros({heads.size(0), form_.kv_heads(), heads.size(2)}, at::kFloat);
    return sums.index_add_(1, kv_head_of_, heads.to(at::kFloat)).type_as(heads);
  };
  return unpadded(
      at::cat({gradients.queries, gathered(gradients.keys), gathered(gradients.values)}, 1));
}

}  // namespace shardwright
