#include "train/plan.h"

#include "base/error.h"
#include "data/fingerprint.h"

namespace shardwright {

Course TrainingPlan::course_from(Position start) const {
  Course course{{global_batch, ramp, start}, start.samples, start.steps};
  const int64_t samples = epochs * data.training->size();
  if (steps ? *steps < start.steps : samples < start.samples) {
    throw InputError("the checkpoint is at step {}, past the end of this run; raise {}",
                     start.steps, steps ? "--steps" : "--epochs");
  }
  if (steps && *steps > start.steps) {
    course.steps = *steps;
    course.samples = course.batches.samples_of(*steps).end;
  } else if (!steps && samples > start.samples) {
    course.steps = course.batches.steps_for(samples);
    course.samples = samples;
  }
  return course;
}

Facts describe_settings(const Job& job, const TrainingPlan& plan) {
  const auto text = [](const auto& value) { return fmt::to_string(value); };
  const auto& [start, increment, samples] = plan.ramp;
  Facts settings = {
      {"the model", fingerprint(job.source)},
      {"the data", fingerprint(*plan.data.training)},
      {"the length",
       plan.steps ? fmt::format("{} steps", *plan.steps) : fmt::format("{} epochs", plan.epochs)},
      {"--global-batch", text(plan.global_batch)},
      {"--rampup-batch-size",
       samples == 0 ? "off" : fmt::format("{},{},{}", start, increment, samples)},
      {"--seed", text(job.seed)},
      {"--no-shuffle", text(!plan.shuffle)},
      {"--dropout", text(job.dropout)},
      {"--precision", name_of(job.precision)},
      {"--fp8-communication", text(job.layout.fp8_communication)},
      {"--optimizer", plan.optimizer.name},
      {"--adam-beta1", text(plan.optimizer.beta1)},
      {"--adam-beta2", text(plan.optimizer.beta2)},
      {"--adam-eps", text(plan.optimizer.epsilon)},
      {"--weight-decay", text(plan.optimizer.weight_decay)},
      {"--clip", text(plan.optimizer.clip)},
      {"--lr", text(plan.learning_rate.peak)},
      {"--lr-schedule", plan.learning_rate.decay},
      {"--min-lr", text(plan.learning_rate.least)},
      {"--warmup", text(plan.learning_rate.warmup)},
  };
  if (job.source.spec.expert_layers > 0) {
    settings.push_back({"--balance-loss", text(job.balance_loss)});
  }
  return settings;
}

}  // namespace shardwright
