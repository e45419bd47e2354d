#include "layers/batch.h"

#include <algorithm>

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
  predicting_rows = upload(rows, device);
  targets = upload(all_targets, device);
}

Batch::Batch(const std::vector<TokenId>& ids, std::span<const PagedRun> runs,
             const std::vector<int64_t>& wanted, at::Device device)
    : tokens(upload(std::vector<int64_t>(ids.begin(), ids.end()), device)),
      predicting_rows(upload(wanted, device)),
      page_tables(runs, device) {
  positions = page_tables.positions;
}

void Batch::use_dropout(double rate, std::span<const Sample> samples, RandomStream step,
                        int64_t first_sample) {
  std::vector<int32_t> keys;
  for (int64_t index = 0; index < std::ssize(samples); ++index) {
    const RandomStream stream = step.child(first_sample + index);
    for (size_t place = 0; place < samples[index].tokens.size(); ++place) {
      keys.push_back(static_cast<int32_t>(stream.bits(place)));
    }
  }
  dropout_rate = rate;
  dropout_keys = upload(keys, tokens.device());
}

const Batch::Angles& Batch::angles(const RotarySpec& rotary) const {
  auto known = std::ranges::find(rotations_, rotary, &Rotation::rotary);
  if (known == rotations_.end()) {
    known = rotations_.insert(known, {rotary, upload(rotary.frequencies, positions.device())});
  }
  if (!known->angles.sines.defined()) {
    const at::Tensor radians = positions.to(at::kFloat).outer(known->frequencies);
    known->angles = {radians.cos().mul_(rotary.amplitude), radians.sin().mul_(rotary.amplitude)};
  }
  return known->angles;
}

void Batch::forget_angles() {
  for (Rotation& rotation : rotations_) rotation.angles = {};
}

}  // namespace shardwright
