#include "train/train.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <array>
#include <cmath>

#include "base/error.h"
#include "data/sample_order.h"
#include "launch/rank_report.h"
#include "model/output_folder.h"
#include "ops/upload.h"
#include "runtime/run_job.h"
#include "train/optimizer.h"
#include "train/step_log.h"
#include "train/trace_file.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

// Forward and backward. Masked attention and the output layer of untrained tokens are not counted.
double training_flops(const ModelSpec& model, const Sample& sample) {
  const auto trained = sample.trained_tokens();
  double flops = trained * forward_flops(model, model.units.back(), 1);
  for (const int64_t length : sample.document_lengths) {
    for (const UnitSpec& unit : std::span(model.units).first(model.units.size() - 1)) {
      flops += length * forward_flops(model, unit, length);
    }
  }
  return 3 * flops;
}

// One rank's step loop.
class Trainer {
 public:
  Trainer(const Job& job, const TrainingPlan& plan, const OutputFolder& folder,
          std::optional<TraceFile>& trace, Engine& engine)
      : job_(job),
        plan_(plan),
        steps_(plan.steps()),
        trace_(trace),
        engine_(engine),
        optimizer_(plan.optimizer, job.source.spec, engine) {
    if (engine.generation().rank() == 0)
      log_.emplace(folder.metrics_file(), steps_, plan.peak_flops);
  }

  TrainingSummary run(const TensorFiles& output) {
    TrainingSummary summary{.steps = steps_, .first_validation_loss = validate()};
    if (log_ && summary.first_validation_loss) {
      log_info("before training  validation loss {:.4f}", *summary.first_validation_loss);
    }
    prepare(1);
    for (int64_t step = 1; step <= steps_; ++step) {
      StepRecord record = take_step(step);
      if (step == steps_ || (plan_.evaluate_every > 0 && step % plan_.evaluate_every == 0)) {
        summary.last_validation_loss = record.validation_loss = validate();
      }
      if (log_) log_->add(record);
      summary.tokens += record.tokens;
      summary.seconds += record.seconds;
      summary.split += record.split;
      summary.loss = record.loss;
    }
    engine_.parameters().save_values(output);
    summary.peak_memory_bytes = engine_.device().peak_bytes();
    return summary;
  }

 private:
  std::vector<Sample> samples_of(int64_t step) const {
    const Dataset& data = *plan_.data.training;
    const SampleOrder order{data.size(), job_.seed, plan_.shuffle};
    const Range taken = plan_.batches.samples_of(step).within({0, plan_.samples});
    std::vector<Sample> samples;
    for (int64_t position = taken.begin; position < taken.end; ++position) {
      samples.push_back(data.sample(order.at(position)));
    }
    return samples;
  }

  void prepare(int64_t step) {
    const std::vector<Sample> samples = samples_of(step);
    next_ = {.step = step,
             .learning_rate = plan_.learning_rate.at(step, steps_),
             .samples = std::ssize(samples)};
    for (const Sample& sample : samples) {
      next_.tokens += std::ssize(sample.tokens);
      next_.flops += training_flops(job_.source.spec, sample);
    }
    next_batches_ = engine_.prepare(samples, step);
  }

  StepRecord take_step(int64_t step) {
    const double start = steady_seconds();
    Timeline& timeline = engine_.timeline();
    timeline.start();
    StepRecord record = next_;
    const Engine::StepTotals totals = engine_.compute_gradients(next_batches_);
    const size_t update = timeline.open(Activity::compute, "update");
    optimizer_.update(totals.gradient_norm, record.learning_rate);
    timeline.close(update);
    if (step < steps_) prepare(step + 1);

    // The host waits for a GPU only here, with the whole step and the next batches queued.
    record.peak_memory_bytes = engine_.device().peak_bytes();
    record.loss = totals.loss.item<double>();
    record.gradient_norm = totals.gradient_norm.item<double>();
    const std::vector<Span> spans = timeline.finish();
    record.split = mean_split(spans, steady_seconds() - start);
    record.seconds = steady_seconds() - start;
    if (trace_ && step <= plan_.traced_steps)
      trace_->append(engine_.generation().rank(), step, spans);
    check_finite(record.loss + record.gradient_norm,
                 fmt::format("loss or gradient of step {}", step));
    return record;
  }

  // Over all ranks.
  TimeSplit mean_split(const std::vector<Span>& spans, double seconds) {
    double communication = 0;
    double idle = 0;
    for (const Span& span : spans) {
      if (span.activity == Activity::communication) communication += span.end - span.start;
      if (span.activity == Activity::idle) idle += span.end - span.start;
    }
    const at::Tensor sums = upload(std::vector{seconds - communication - idle, communication, idle},
                                   engine_.device().options().device());
    engine_.generation().everyone().all_reduce(sums)->wait();
    const at::Tensor means = sums.cpu().div(job_.layout.mesh.ranks());
    return {means[0].item<double>(), means[1].item<double>(), means[2].item<double>()};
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
  std::optional<TraceFile>& trace_;
  Engine& engine_;
  Optimizer optimizer_;
  std::optional<StepLog> log_;
  StepRecord next_;
  std::vector<Batch> next_batches_;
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
  std::optional<TraceFile> trace;
  if (plan.trace && fs::weakly_canonical(fs::absolute(*plan.trace)) ==
                        fs::weakly_canonical(folder.metrics_file())) {
    throw InputError("--trace {} is where the metrics go; name another file", plan.trace->string());
  }
  if (plan.trace) trace.emplace(*plan.trace, job.layout.mesh);
  const auto reports = run_job(
      job,
      [&](Engine& engine) {
        return to_report(Trainer(job, plan, folder, trace, engine).run(output));
      },
      [&](const std::vector<pid_t>& pids) { ranks_file.write(pids); });
  folder.commit();
  auto summary = from_report<TrainingSummary>(reports.front());
  for (const std::string& report : reports) {
    summary.peak_memory_bytes =
        std::max(summary.peak_memory_bytes, from_report<TrainingSummary>(report).peak_memory_bytes);
  }
  return summary;
}

}  // namespace shardwright
