#include "train/train.h"

#include "base/wire.h"
#include "data/fingerprint.h"
#include "runtime/run_job.h"
#include "train/trainer.h"

namespace shardwright {
namespace {

// They leave the result as it is, but ranks that differed in them would wait for each other.
Facts describe_routine(const TrainingPlan& plan) {
  return {
      {"the command", "train"},
      {"the validation data", plan.data.validation ? fingerprint(*plan.data.validation) : "none"},
      {"--eval-every", fmt::to_string(plan.evaluate_every)},
      {"--save-every", fmt::to_string(plan.save_every)},
      {"--keep-checkpoints", fmt::to_string(plan.checkpoints_kept)},
      {"--resume", fmt::to_string(plan.resume)},
      {"--trace-steps", fmt::to_string(plan.trace ? plan.traced_steps : 0)}};
}

TrainingSummary combine(const std::vector<std::string>& results) {
  TrainingSummary summary = from_bytes<RankOutcome>(results.front()).summary;
  for (const std::string& result : results) {
    const TrainingSummary other = from_bytes<RankOutcome>(result).summary;
    summary.peak_memory_bytes = std::max(summary.peak_memory_bytes, other.peak_memory_bytes);
    summary.saving.writing = std::max(summary.saving.writing, other.saving.writing);
    summary.saving.stalled = std::max(summary.saving.stalled, other.saving.stalled);
  }
  return summary;
}

}  // namespace

TrainingSummary train(Job job, const TrainingPlan& plan, const Connection* connection) {
  const SaveSettings saving{CheckpointFolder(plan.out), plan.checkpoints_kept,
                            describe_settings(job, plan),
                            read_side_files(job.source, plan.chat_template)};
  if (plan.resume && job.launch.site.node == 0) check_resumption(job, plan, saving.run_settings);
  add_facts(job.launch, saving.run_settings);
  add_facts(job.launch, describe_routine(plan));
  job.launch.folder = plan.out;
  job.launch.stops_gracefully = true;
  Engine::Options options{.loads_weights = false};
  if (connection != nullptr) options.connection = *connection;

  std::optional<Trainer> trainer;  // Each rank has its own, after the fork.
  const auto work = [&](Engine& engine) {
    if (!trainer) trainer.emplace(job, plan, saving, engine);
    return to_bytes(trainer->run());
  };
  TrainingSummary summary;
  try {
    summary = combine(run_job(job, work, options, folder_duties(job, plan)));
  } catch (const Failure& failure) {
    if (std::string_view(failure.what()).ends_with(control::kLeftBehind)) throw;
    throw Failure("{}. {}", failure.what(), advice_on_resuming(plan));
  }
  if (summary.stop_signal == 0) return summary;
  throw Interrupted(summary.stop_signal, "all ranks have stopped. " + advice_on_resuming(plan));
}

}  // namespace shardwright
