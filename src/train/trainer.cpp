#include "train/trainer.h"

#include <cmath>

#include "data/fingerprint.h"
#include "data/sample_order.h"
#include "ops/upload.h"
#include "train/recovery.h"
#include "train/trace_file.h"

namespace shardwright {
namespace {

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

TimeSplit split_of(const std::vector<Span>& spans, double seconds) {
  TimeSplit split;
  for (const Span& span : spans) {
    if (span.activity == Activity::communication) split.communication += span.end - span.start;
    if (span.activity == Activity::idle) split.idle += span.end - span.start;
  }
  split.compute = seconds - split.communication - split.idle;
  return split;
}

// A sound machine is slow too if its experts are the popular ones.
std::string blame_on_router(const Mesh& mesh, int rank, const ExpertLoad& load) {
  if (mesh.experts == 1) return "";
  const Range own = even_part(std::ssize(load.shares), mesh.experts, mesh.expert_seat(rank).shard);
  const double share = std::reduce(load.shares.begin() + own.begin, load.shares.begin() + own.end);
  if (share * mesh.experts < 1.2) return "";
  return fmt::format(
      ". Its experts get {:.1f} times an even share of the tokens; see --balance-loss",
      share * mesh.experts);
}

// Each rank's `note`, in order.
std::vector<std::vector<double>> gather_notes(Engine& engine, const std::vector<double>& note) {
  Communicator& everyone = engine.generation().everyone();
  const int64_t size = std::ssize(note);
  const at::Tensor mine = upload(note, engine.device().options().device());
  const at::Tensor all = mine.new_empty({everyone.size() * size});
  everyone.all_gather(all, mine, Counts(everyone.size(), size))->wait();
  const std::vector<double> values = engine.read(all);
  std::vector<std::vector<double>> notes;
  for (auto first = values.begin(); first != values.end(); first += size) {
    notes.emplace_back(first, first + size);
  }
  return notes;
}

}  // namespace

Trainer::Trainer(const Job& job, const TrainingPlan& plan, const SaveSettings& saving,
                 Engine& engine)
    : job_(job),
      plan_(plan),
      saving_(saving),
      engine_(engine),
      state_(job, plan.optimizer, engine) {
  if (generation().rank() == 0) work_for_a_token_ = work_for_a_token(job);
}

RankOutcome Trainer::run() {
  resume();
  while (steps_taken() < course_->steps && stop_signal_ == 0) {
    const Doing doing(generation().rendezvous().lifeline(),
                      fmt::format("step {}", steps_taken() + 1));
    take_step();
    conclude_step();
  }
  finish_saving();
  RankOutcome outcome{progress().summary()};
  if (steps_taken() == course_->steps) {
    outcome.staging = write_model();
  } else {
    outcome.summary.stop_signal = stop_signal_;
  }
  outcome.summary.peak_memory_bytes = engine_.device().peak_bytes();
  outcome.summary.saving = saving_times_;
  return outcome;
}

// Whatever follows a step's update is done again, since the rank that did it may be the lost one.
void Trainer::resume() {
  save_.reset();
  stop_signal_ = 0;
  recover(state_, saving_.folder);
  const Position settled = progress().earlier.reached;
  course_ = plan_.course_from(settled);
  if (generation().seat().roster.generation == 1) {
    last_traced_step_ = plan_.trace ? settled.steps + plan_.traced_steps : 0;
  } else {
    last_traced_step_ = 0;  // A spare does not know where the trace began.
  }
  if (generation().rank() == 0) {
    log_.emplace(metrics_file(plan_), settled.steps, course_->steps, plan_.peak_flops);
  }
  if (steps_taken() == 0) {
    const auto loss = progress().earlier.first_validation_loss = validate();
    if (log_ && loss) log_info("before training  validation loss {:.4f}", *loss);
  }
  if (progress().has_last()) conclude_step();
  if (steps_taken() < course_->steps) next_ = prepare(steps_taken() + 1);
}

Trainer::PreparedStep Trainer::prepare(int64_t step) const {
  const Dataset& data = *plan_.data.training;
  const SampleOrder order{data.size(), job_.seed, plan_.shuffle};
  const Range taken = course_->batches.samples_of(step).within({0, course_->samples});
  PreparedStep prepared{{.step = step,
                         .learning_rate = plan_.learning_rate.at(step, course_->steps),
                         .samples = taken.size()}};
  std::vector<Sample> samples;
  const int replicas = job_.layout.mesh.data;
  prepared.tokens_by_replica.resize(replicas);
  for (int replica = 0; replica < replicas; ++replica) {
    const Range share = even_part(taken.size(), replicas, replica).shifted(taken.begin);
    for (int64_t position = share.begin; position < share.end; ++position) {
      const Sample& sample = samples.emplace_back(data.sample(order.at(position)));
      prepared.record.tokens += std::ssize(sample.tokens);
      prepared.record.flops += training_flops(job_.source.spec, sample);
      prepared.tokens_by_replica[replica] += std::ssize(sample.tokens);
      prepared.checksum = checksum_of(sample, prepared.checksum);
    }
  }
  prepared.batches = engine_.prepare(samples, step);
  return prepared;
}

void Trainer::take_step() {
  const double start = steady_seconds();
  Timeline& timeline = engine_.timeline();
  timeline.start();
  const PreparedStep step = std::move(next_);
  const at::Tensor sums = state_.begin_step(step.batches);
  if (step.record.step < course_->steps) next_ = prepare(step.record.step + 1);

  // The host first waits for a GPU here, with the whole step and the next batches queued.
  Verdict verdict = state_.await_verdict(sums, step.record);
  verdict.record.peak_memory_bytes = engine_.device().peak_bytes();
  verdict.record.split.compute = verdict.record.seconds = steady_seconds() - start;
  if (save_) save_->let_go_of_state();
  const size_t update = timeline.open(Activity::compute, "update");
  state_.apply(verdict);
  timeline.close(update);

  const std::vector<Span> spans = timeline.finish();
  compare_notes(step, spans, steady_seconds() - start);
  progress().last.record.seconds = steady_seconds() - start;
  if (step.record.step <= last_traced_step_) {
    add_to_trace(*plan_.trace, generation(), step.record.step, spans);
  }
}

// Ranks hear of a signal at different times, so they agree here on the step at which to stop.
void Trainer::compare_notes(const PreparedStep& step, const std::vector<Span>& spans,
                            double seconds) {
  enum Entry { compute, communication, idle, signal, samples };
  const TimeSplit mine = split_of(spans, seconds);
  const auto notes = gather_notes(
      engine_, {mine.compute, mine.communication, mine.idle,
                static_cast<double>(generation().rendezvous().lifeline().stop_signal()),
                static_cast<double>(step.checksum >> 32)});
  const Roster& roster = generation().seat().roster;
  const auto ranks = static_cast<double>(notes.size());
  TimeSplit mean;
  std::vector<double> computing;
  std::vector<double> work = work_for_a_token_;
  for (int rank = 0; rank < std::ssize(notes); ++rank) {
    const std::vector<double>& note = notes[rank];
    if (note[samples] != notes[0][samples]) {
      throw InputError("in step {}, {} read other samples than {}; give both the same --data",
                       step.record.step, roster.machine_of(rank).name(),
                       roster.machine_of(0).name());
    }
    stop_signal_ = std::max(stop_signal_, static_cast<int>(note[signal]));
    mean += {note[compute] / ranks, note[communication] / ranks, note[idle] / ranks};
    computing.push_back(note[compute]);
    if (log_) work[rank] *= step.tokens_by_replica[job_.layout.mesh.coordinates(rank).data];
  }
  progress().last.record.split = mean;
  if (!log_) return;
  for (const auto [rank, slowdown] : stragglers_.add(computing, work)) {
    log_warning(
        "rank {} on {} is a straggler: for {} steps its work has taken {:.1f} times as long "
        "as the others'{}",
        rank, roster.machine_of(rank).name(), StragglerWatch::kSteps, slowdown,
        blame_on_router(job_.layout.mesh, rank, progress().last.experts));
  }
}

void Trainer::conclude_step() {
  StepRecord& record = progress().last.record;
  const bool is_last = record.step == course_->steps;
  const auto is_due = [&](int64_t every) { return every > 0 && record.step % every == 0; };
  if (is_last || is_due(plan_.evaluate_every)) record.validation_loss = validate();
  if (log_) log_->add(record, progress().last.experts);

  const bool saves = is_last ? plan_.save_every > 0 : is_due(plan_.save_every) || stop_signal_ != 0;
  if (save_ && (saves || save_->is_done())) {
    const double start = steady_seconds();
    finish_saving();
    saving_times_.stalled += steady_seconds() - start;
  }
  if (saves) save_.emplace(state_, saving_);
}

std::optional<double> Trainer::validate() {
  if (!plan_.data.validation) return std::nullopt;
  const Doing doing(generation().rendezvous().lifeline(), "validation");
  const double loss = engine_.evaluate(*plan_.data.validation).loss;
  if (std::isfinite(loss)) return loss;
  throw Failure("the validation loss is not finite; lower --lr or raise --warmup");
}

void Trainer::finish_saving() {
  if (!save_) return;
  const SavingTimes times = save_->finish();
  save_.reset();
  saving_times_.writing += times.writing;
  saving_times_.stalled += times.stalled;
}

std::string Trainer::write_model() {
  const Rendezvous& rendezvous = generation().rendezvous();
  const Doing doing(rendezvous.lifeline(), "writing the model");
  const std::filesystem::path staging = staging_folder(plan_, generation().seat().roster);
  if (rendezvous.rank() == 0) stage_model(job_.source, saving_.side_files, staging);
  rendezvous.exchange("the model's files", "");
  const TensorFiles files = open_staged_tensors(job_.source.spec, staging);
  engine_.parameters().save_values(files);
  sync_tensors(files);
  return staging.filename();
}

}  // namespace shardwright
