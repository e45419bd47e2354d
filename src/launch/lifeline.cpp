#include "launch/lifeline.h"

#include <pthread.h>
#include <unistd.h>

#include <array>
#include <thread>

#include "base/clock.h"

namespace shardwright {

Lifeline::Lifeline(Descriptor socket, Roster roster, int rank)
    : channel_(std::move(socket)),
      roster_(std::move(roster)),
      status_{.rank = rank, .since = roster_.places[rank].since, .pid = getpid()},
      generation_(roster_.generation) {
  pthread_getcpuclockid(pthread_self(), &main_thread_clock_);
  std::thread([this] { serve(); }).detach();
}

void Lifeline::serve() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  Every beats(control::kBeat);
  std::array<pollfd, 2> interests{{{}, {signals_.descriptor(), POLLIN}}};
  while (true) {
    {
      const std::scoped_lock lock(mutex_);
      while (auto message = control::receive(channel_)) take(std::move(*message));
      if (channel_.is_over()) _exit(1);  // The launcher is gone.
      // Slurm, and Ctrl-C, signal every process. The launcher decides what that means.
      if (const auto number = signals_.take()) status_.stop_signal = *number;
      if (beats.is_due()) beat();
      interests[0] = channel_.interest();
    }
    ::poll(interests.data(), interests.size(), static_cast<int>(control::kBeat * 1000));
  }
}

void Lifeline::take(control::Message message) {
  if (auto* seating = std::get_if<control::Seating>(&message)) {
    roster_ = std::move(seating->roster);
    if (generation_.exchange(roster_.generation) == roster_.generation) return;
    answers_.clear();
    for (const auto& react : std::exchange(reactions_, {})) react();
  } else if (auto* answer = std::get_if<control::Answer>(&message)) {
    if (answer->generation == generation_) answers_[answer->topic] = std::move(answer->values);
  } else if (const auto* notice = std::get_if<control::Notice>(&message)) {
    stop_signal_ = notice->stop_signal;
  }
}

// However long a computation takes, it is progress for as long as it uses the processor. But
// inside a step, a host may spin for a GPU that hangs.
void Lifeline::beat() {
  status_.operation = operations_.empty() ? "start-up" : "";
  for (const Operation& operation : operations_) {
    status_.operation += (status_.operation.empty() ? "" : ", ") + operation.name;
  }
  status_.waiting = !operations_.empty() && operations_.back().waiting;
  const timespec before = main_thread_time_;
  clock_gettime(main_thread_clock_, &main_thread_time_);
  const bool may_spin = operations_.size() > 1 && roster_.machine_of(status_.rank).gpus > 0;
  if (!status_.waiting && !may_spin && before.tv_nsec != main_thread_time_.tv_nsec) ++progress_;
  status_.progress = progress_;
  control::send(channel_, status_);
}

Roster Lifeline::roster() const {
  const std::scoped_lock lock(mutex_);
  return roster_;
}

void Lifeline::on_end(int generation, std::function<void()> react) {
  const std::scoped_lock lock(mutex_);
  if (generation != generation_) throw GenerationEnded();
  reactions_.push_back(std::move(react));
}

void Lifeline::enter(std::string operation, bool waiting) {
  const std::scoped_lock lock(mutex_);
  operations_.push_back({std::move(operation), waiting});
  ++progress_;
}

void Lifeline::leave() {
  const std::scoped_lock lock(mutex_);
  if (!operations_.empty()) operations_.pop_back();
}

void Lifeline::leave_all() {
  const std::scoped_lock lock(mutex_);
  operations_.clear();
}

void Lifeline::send(control::Message message) {
  const std::scoped_lock lock(mutex_);
  control::send(channel_, std::move(message));
}

std::optional<std::vector<std::string>> Lifeline::poll(const control::Question& question) {
  const std::scoped_lock lock(mutex_);
  if (question.generation != generation_) throw GenerationEnded();
  const auto [entry, is_new] = answers_.try_emplace(question.topic);
  if (is_new) control::send(channel_, question);
  if (!entry->second) return std::nullopt;
  return std::move(answers_.extract(entry).mapped());
}

void Lifeline::give_up(control::Error error, std::string loss) {
  const std::scoped_lock lock(mutex_);
  status_.error = std::move(error);
  status_.loss = std::move(loss);
  control::send(channel_, status_);
}

}  // namespace shardwright
