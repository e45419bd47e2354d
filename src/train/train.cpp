#include "train/train.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cmath>

#include "base/error.h"
#include "data/sample_order.h"
#include "launch/rank_report.h"
#include "model/output_folder.h"
#include "runtime/engine.h"
#include "train/optimizer.h"
#include "train/step_log.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

// One rank's step loop.
class Trainer {
 public:
  Trainer(const Job& job, const TrainingPlan& plan, const OutputFolder& folder,
          const RankSeat& seat)
      : job_(job),
        plan_(plan),
        steps_(divide_up(plan.samples, job.global_batch)),
        engine_(job, seat),
        optimizer_(plan.optimizer, job.source.spec, engine_.kernels()) {
    if (seat.rank == 0) log_.emplace(folder.metrics_file(), steps_);
  }

  TrainingSummary run(const TensorFiles& output) {
    TrainingSummary summary{.steps = steps_, .first_validation_loss = validate()};
    if (log_ && summary.first_validation_loss) {
      log_info("before training  validation loss {:.4f}", *summary.first_validation_loss);
    }
    for (int64_t step = 1; step <= steps_; ++step) {
      StepRecord record = take_step(step);
      if (step == steps_ || (plan_.evaluate_every > 0 && step % plan_.evaluate_every == 0)) {
        summary.last_validation_loss = record.validation_loss = validate();
      }
      if (log_) log_->add(record);
      summary.tokens += record.tokens;
      summary.seconds += record.seconds;
      summary.loss = record.loss;
    }
    engine_.parameters().save_values(output);
    engine_.generation().leave();
    return summary;
  }

 private:
  std::vector<Sample> samples_of(int64_t step) const {
    const Dataset& data = *plan_.data.training;
    const SampleOrder order{data.size(), job_.seed, plan_.shuffle};
    const int64_t end = std::min(plan_.samples, step * job_.global_batch);
    std::vector<Sample> samples;
    for (int64_t position = (step - 1) * job_.global_batch; position < end; ++position) {
      samples.push_back(data.sample(order.at(position)));
    }
    return samples;
  }

  StepRecord take_step(int64_t step) {
    const auto start = std::chrono::steady_clock::now();
    StepRecord record{.step = step, .learning_rate = plan_.learning_rate.at(step, steps_)};
    const std::vector<Sample> samples = samples_of(step);
    for (const Sample& sample : samples) record.tokens += std::ssize(sample.tokens);

    const Engine::StepTotals totals = engine_.compute_gradients(samples);
    optimizer_.update(engine_.parameters().weights(), totals.gradient_norm, record.learning_rate);

    record.loss = totals.loss.item<double>();
    record.gradient_norm = totals.gradient_norm.item<double>();
    record.seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    check_finite(record.loss + record.gradient_norm,
                 fmt::format("loss or gradient of step {}", step));
    return record;
  }

  std::optional<double> validate() {
    if (!plan_.data.validation) return std::nullopt;
    const double loss = engine_.evaluate(*plan_.data.validation).loss;
    check_finite(loss, "validation loss");
    return loss;
  }

  static void check_finite(double value, std::string_view what) {
    if (std::isfinite(value)) return;
    throw Failure("the {} is not finite, so no model was saved; lower --lr or raise --warmup",
                  what);
  }

  const Job& job_;
  const TrainingPlan& plan_;
  int64_t steps_;
  Engine engine_;
  Optimizer optimizer_;
  std::optional<StepLog> log_;
};

// ranks.json, which exists only while the ranks do.
class RanksFile {
 public:
  explicit RanksFile(const fs::path& folder) : path_(folder / "ranks.json") {}
  RanksFile(const RanksFile&) = delete;
  RanksFile& operator=(const RanksFile&) = delete;
  ~RanksFile() { unlink(path_.c_str()); }

  void write(const std::vector<pid_t>& pids) const {
    std::array<char, 256> host{};
    gethostname(host.data(), host.size() - 1);
    std::vector<std::string> entries;
    entries.reserve(pids.size());
    for (const pid_t pid : pids) {
      entries.push_back(fmt::format(R"({{"rank": {}, "host": {:?}, "pid": {}}})", entries.size(),
                                    std::string_view(host.data()), pid));
    }
    write_file_atomically(path_, fmt::format("[{}]\n", fmt::join(entries, ",\n ")));
  }

 private:
  fs::path path_;
};

}  // namespace

TrainingSummary train(const Job& job, const TrainingPlan& plan) {
  const DeferSignals deferred;
  OutputFolder folder(plan.out, plan.overwrite);
  const TensorFiles output = folder.stage(job.source, plan.chat_template);
  const RanksFile ranks_file(plan.out);
  const auto reports = run_ranks(
      job.layout.mesh.ranks(), job.threads,
      [&](const RankSeat& seat) { return to_report(Trainer(job, plan, folder, seat).run(output)); },
      [&](const std::vector<pid_t>& pids) { ranks_file.write(pids); });
  folder.commit();
  return from_report<TrainingSummary>(reports.front());
}

}  // namespace shardwright
