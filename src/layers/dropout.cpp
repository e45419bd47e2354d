#include "layers/dropout.h"

#include <cmath>

#include "base/random.h"
#include "ops/autograd.h"
#include "ops/upload.h"

namespace shardwright {
namespace {

using at::Tensor;

// Two rounds of xor-shift and multiply on 32-bit integers, after which every input bit moves the
// high bits. ATen's shift copies the sign, which the mask takes off.
Tensor scramble(Tensor bits) {
  for (const auto& [shift, odd] : {std::pair{16, 0x7feb352dU}, {15, 0x846ca68bU}}) {
    const Tensor high = bits.bitwise_right_shift(shift).bitwise_and_((1 << (32 - shift)) - 1);
    bits.bitwise_xor_(high).mul_(static_cast<int32_t>(odd));
  }
  return bits;
}

Tensor channel_keys(WeightId source, int64_t channels, at::Device device) {
  const RandomStream stream = RandomStream(0, "channels").child(source);
  std::vector<int32_t> keys(channels);
  for (int64_t channel = 0; channel < channels; ++channel) {
    keys[channel] = static_cast<int32_t>(stream.bits(channel));
  }
  return upload(keys, device);
}

}  // namespace

Tensor dropout(const Context& context, const Tensor& input, WeightId source) {
  const double rate = context.batch.dropout_rate;
  if (rate == 0) return input;
  const Tensor tokens = context.own_tokens(context.batch.dropout_keys).unsqueeze(1);
  const Tensor dropped =
      scramble(tokens.bitwise_xor(channel_keys(source, input.size(1), input.device())))
          .lt(static_cast<int32_t>(std::floor((rate - 0.5) * 0x1p32)));
  const auto apply = [dropped, rate](const Tensor& rows) {
    return rows.mul(1 / (1 - rate)).masked_fill_(dropped, 0);
  };
  return record(input, apply(input.detach()), apply);
}

}  // namespace shardwright
