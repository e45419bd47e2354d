#include "layers/batch.h"

#include "ops/upload.h"

namespace shardwright {

Batch::Batch(std::span<const Sample> samples, double weight, at::Device device)
    : target_weight(weight) {
  std::vector<int64_t> all_tokens;
  std::vector<int64_t> all_positions;
  std::vector<int64_t> rows;
  std::vector<int64_t> all_targets;
  for (const Sample& sample : samples) {
    for (size_t index = 0; index < sample.tokens.size(); ++index) {
      if (sample.targets[index] != kNoTarget) {
        rows.push_back(std::ssize(all_tokens));
        all_targets.push_back(sample.targets[index]);
      }
      all_tokens.push_back(sample.tokens[index]);
    }
    for (const int64_t length : sample.document_lengths) {
      documents.push_back(Range{0, length}.shifted(std::ssize(all_positions)));
      for (int64_t position = 0; position < length; ++position) all_positions.push_back(position);
    }
  }
  tokens = upload(all_tokens, device);
  positions = upload(all_positions, device);
  trained_rows = upload(rows, device);
  targets = upload(all_targets, device);
}

const Batch::Angles& Batch::angles(const RotarySpec& rotary) const {
  for (const auto& [known, angles] : angles_) {
    if (known == rotary) return angles;
  }
  const at::Tensor radians =
      positions.to(at::kFloat).outer(upload(rotary.frequencies, positions.device()));
  return angles_
      .emplace_back(rotary, Angles{radians.cos().mul_(rotary.amplitude),
                                   radians.sin().mul_(rotary.amplitude)})
      .second;
}

}  // namespace shardwright
