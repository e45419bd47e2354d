#include "train/training_state.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/from_blob.h>

#include <cmath>

#include "ops/upload.h"

namespace shardwright {

at::Tensor as_stored(const TensorSpec& tensor, const at::Tensor& matrix) {
  return tensor.form == TensorSpec::Form::transposed ? matrix.t() : matrix;
}

at::Tensor part_of(const at::Tensor& matrix, const Box& whole, const Box& part) {
  return matrix.narrow(0, part.rows.begin - whole.rows.begin, part.rows.size())
      .narrow(1, part.columns.begin - whole.columns.begin, part.columns.size());
}

Tensors TrainingState::tensors_of(const Cell& cell) const {
  Tensors tensors = optimizer_.state_of(cell);
  tensors.insert(tensors.begin(), engine_.parameters().values(cell));
  return tensors;
}

std::vector<std::string> TrainingState::roles() const {
  if (!optimizer_.has_state()) return {"weight"};
  return {"weight", "first_moment", "second_moment"};
}

at::Tensor TrainingState::begin_step(std::span<const Batch> batches) {
  has_begun_step_ = true;
  const auto [loss, norm, experts] = engine_.compute_gradients(batches);
  return at::cat({loss.view(1), norm.view(1), experts.balance_loss.view(1), experts.load.flatten(),
                  optimizer_.trust_ratios(norm)});
}

Verdict TrainingState::await_verdict(const at::Tensor& sums, StepRecord record) {
  const std::vector<double> values = engine_.read(sums);
  if (!std::ranges::all_of(values, [](double value) { return std::isfinite(value); })) {
    throw Failure(
        "the loss or gradient of step {} is not finite, so the step was not taken; lower --lr or "
        "raise --warmup",
        record.step);
  }
  record.loss = values[0];
  record.gradient_norm = values[1];
  const ModelSpec& model = job_.source.spec;
  const auto load = std::span(values).subspan(3, model.expert_layers * model.experts);
  return {record,
          summarize_load(load, model.experts, values[2]),
          {values.begin() + 3 + std::ssize(load), values.end()}};
}

void TrainingState::apply(const Verdict& verdict) {
  const TrainingSummary earlier = std::exchange(progress_, std::nullopt)->summary();
  std::vector<double> factors = verdict.trust_ratios;
  factors.push_back(verdict.record.gradient_norm);
  const at::Tensor sent = upload(factors, engine_.device().options().device());
  optimizer_.update(sent[-1], sent.slice(0, 0, -1), verdict.record.learning_rate);
  has_begun_step_ = false;
  progress_ = {earlier, verdict};
}

void TrainingState::load_initial() {
  progress_.reset();
  engine_.parameters().load(job_.source, job_.seed);
  for (const Cell& cell : engine_.parameters().shard().cells) {
    for (const at::Tensor& state : optimizer_.state_of(cell)) state.zero_();
  }
  settle({});
}

void TrainingState::load(CheckpointReader& checkpoint) {
  progress_.reset();
  for (const Cell& cell : engine_.parameters().shard().cells) {
    const TensorSpec& tensor = job_.source.spec.tensors[cell.tensor];
    const Box mine = as_stored(tensor, cell.box);
    const Tensors targets = tensors_of(cell);
    for (const Piece& piece : checkpoint.pieces_of(tensor.name)) {
      const Box both{piece.box.rows.within(mine.rows), piece.box.columns.within(mine.columns)};
      if (both.rows.empty() || both.columns.empty()) continue;
      for (size_t role = 0; role < targets.size(); ++role) {
        std::vector<float> values = checkpoint.read(piece, role);
        const at::Tensor source =
            at::from_blob(values.data(), {piece.box.rows.size(), piece.box.columns.size()});
        part_of(as_stored(tensor, targets[role]), mine, both)
            .copy_(part_of(source, piece.box, both));
      }
    }
  }
  const Manifest& manifest = checkpoint.manifest();
  settle({TrainingSummary::from_totals({manifest.step, manifest.samples}, manifest.totals)});
}

void TrainingState::settle(Progress progress) {
  engine_.parameters().reset();
  optimizer_.set_updates_made(progress.summary().reached.steps);
  has_begun_step_ = false;
  progress_ = std::move(progress);
}

}  // namespace shardwright
