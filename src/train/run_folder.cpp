#include "train/run_folder.h"

#include <memory>

#include "base/log.h"
#include "base/wire.h"
#include "checkpoint/manifest.h"
#include "model/output_folder.h"
#include "train/trace_file.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

fs::path earlier_metrics(const TrainingPlan& plan) { return plan.out / "metrics.previous.jsonl"; }

void prepare_folder(const Job& job, const TrainingPlan& plan) {
  refuse_earlier_work(plan.out, plan);  // Again, now that no other job can be writing.
  check_room(plan.out, job.source);
  if (plan.trace &&
      fs::weakly_canonical(fs::absolute(*plan.trace)) == fs::weakly_canonical(metrics_file(plan))) {
    throw InputError("--trace {} is where the metrics go; name another file", plan.trace->string());
  }
  if (plan.trace) start_trace(*plan.trace, job.layout.mesh);

  const CheckpointFolder checkpoints(plan.out);
  fs::remove_all(staging_area(plan.out));
  if (plan.resume && !checkpoints.steps().empty()) return;
  checkpoints.keep_newest(0);
  // If this run fails, the earlier model stays, and so should the record of its training.
  if (fs::exists(plan.out / "config.json") && fs::exists(metrics_file(plan)) &&
      !fs::exists(earlier_metrics(plan))) {
    fs::rename(metrics_file(plan), earlier_metrics(plan));
  }
}

}  // namespace

void refuse_earlier_work(const fs::path& out, const TrainingPlan& plan) {
  if (plan.overwrite) return;
  if (CheckpointFolder(out).steps().empty()) {
    refuse_existing_model(out);
  } else if (!plan.resume) {
    throw InputError(
        "--out {} holds the checkpoints of an earlier run; pass --resume to go on from them, or "
        "--overwrite to drop them",
        out.string());
  }
}

void check_resumption(const Job& job, const TrainingPlan& plan, const Facts& settings) {
  const CheckpointFolder checkpoints(plan.out);
  for (const int64_t step : checkpoints.steps()) {
    try {
      const Manifest manifest = read_manifest(checkpoints.of_step(step));
      check_same_tensors(manifest, job.source.spec, checkpoints.of_step(step));
      plan.course_from({manifest.step, manifest.samples});
      for (const std::string& change :
           differences(settings, "now", manifest.settings, "in the checkpoint")) {
        if (change.starts_with("--optimizer ")) {
          throw InputError("{}; to change it, export the checkpoint and train from that", change);
        }
        if (change.starts_with("the model ")) {
          throw InputError("{}; give the --model that it was trained from, or another --out",
                           change);
        }
        log_warning("{}", change);
      }
      return;
    } catch (const DamagedCheckpoint&) {
      continue;  // The ranks will report it, with any damage that only they can find.
    }
  }
}

fs::path metrics_file(const TrainingPlan& plan) { return plan.out / "metrics.jsonl"; }

fs::path staging_folder(const TrainingPlan& plan, const Roster& roster) {
  return staging_area(plan.out) / fmt::format("{}-{}", roster.job, roster.generation);
}

Duties folder_duties(const Job& job, const TrainingPlan& plan) {
  const auto committing = std::make_shared<bool>(false);
  return {.prepare = [&] { prepare_folder(job, plan); },
          .finish =
              [&plan, committing](const std::vector<std::string>& results) {
                const std::string staging = from_bytes<RankOutcome>(results.front()).staging;
                if (staging.empty()) return;
                *committing = true;
                commit_model(staging_area(plan.out) / staging, plan.out);
                *committing = false;
                fs::remove(earlier_metrics(plan));
              },
          .tidy =
              [&plan, committing] {
                std::error_code ignored;
                if (!*committing) fs::remove_all(staging_area(plan.out), ignored);
                CheckpointFolder(plan.out).remove_drafts();
              }};
}

std::string advice_on_resuming(const TrainingPlan& plan) {
  const std::vector<int64_t> steps = CheckpointFolder(plan.out).steps();
  if (steps.empty()) {
    return "Nothing was saved: with --save-every N, a stopped run can go on with --resume";
  }
  return fmt::format("To go on from step {}, run the same command with --resume, under any layout",
                     steps.front());
}

}  // namespace shardwright
