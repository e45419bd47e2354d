#include "launch/launch.h"

#include <cstring>
#include <list>

#include "base/log.h"
#include "base/overloaded.h"
#include "launch/rank_process.h"
#include "launch/uplink.h"

namespace shardwright {
namespace {

// One machine's part of a job: a single thread, which starts the ranks that the roster gives it,
// watches them, and passes their messages on.
class Launcher {
 public:
  Launcher(const Launch& launch, const RankMain& main, const Duties& duties)
      : launch_(launch), main_(main), uplink_(launch, duties, clock_) {}
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  ~Launcher() {
    for (RankProcess& process : processes_) process.kill();  // All, before waiting for any.
    processes_.clear();
    uplink_.close();
  }

  control::End run() {
    while (!end_) {
      sleep_until_called();
      clock_.tick();
      while (const auto number = signals_.take()) stop(*number, /*from_user=*/true);
      listen_to_ranks();
      if (pulses_.is_due()) uplink_.send(control::Pulse{statuses(), stop_signal_});
      for (control::Message& message : uplink_.receive()) take(message);
    }
    return std::move(*end_);
  }

 private:
  void sleep_until_called() {
    std::vector<pollfd> interests = {{signals_.descriptor(), POLLIN}};
    uplink_.add_interests(interests);
    for (RankProcess& process : processes_) interests.push_back(process.channel().interest());
    poll(interests.data(), interests.size(), static_cast<int>(control::kBeat * 1000 / 2));
  }

  void stop(int number, bool from_user) {
    const bool is_idle_standby = launch_.site.node < 0 && processes_.empty();
    if (!launch_.stops_gracefully || uplink_.roster().generation == 0 || is_idle_standby) {
      throw Interrupted(number);
    }
    if (stop_signal_ == 0) {
      stop_signal_ = number;
      stopped_at_ = clock_.now();
      pulses_.make_due();
      if (launch_.site.speaks()) {
        log_info("{}: saving after this step; Ctrl-C stops at once", strsignal(number));
      }
    } else if (from_user && number == SIGINT && clock_.now() - stopped_at_ > 0.5) {
      // Any sooner, it is the same Ctrl-C, passed on by mpirun or torchrun.
      throw Interrupted(number, "all ranks have stopped, without saving");
    }
  }

  void listen_to_ranks() {
    for (RankProcess& process : processes_) {
      const bool was_in_trouble = process.is_in_trouble();
      for (auto& message : process.listen(clock_.now())) uplink_.send(std::move(message));
      if (process.is_in_trouble() && !was_in_trouble) pulses_.make_due();
      if (const int number = process.status().stop_signal) stop(number, /*from_user=*/false);
    }
  }

  std::vector<control::Status> statuses() const {
    std::vector<control::Status> all;
    for (const RankProcess& process : processes_) {
      if (is_current(process)) all.push_back(process.status());
    }
    return all;
  }

  bool is_current(const RankProcess& process) const {
    return uplink_.roster().places[process.status().rank].since == process.status().since;
  }

  void take(control::Message& message) {
    std::visit(Overloaded{[&](control::Seating& seating) { seat_ranks(seating); },
                          [&](control::Answer& answer) { tell(answer, answer.rank); },
                          [&](control::Notice& notice) {
                            if (notice.stop_signal != 0) tell(notice);
                          },
                          [&](control::End& end) {
                            if (end.cut_off) end.news = control::describe_operations(statuses());
                            report(end.news);
                            end_ = std::move(end);
                          },
                          [](auto& /*for_others*/) {}},
               message);
  }

  void tell(const control::Message& message, std::optional<int> rank = std::nullopt) {
    for (RankProcess& process : processes_) {
      if (!is_current(process) || (rank && process.status().rank != *rank)) continue;
      control::send(process.channel(), message);
    }
  }

  // A spare is only a right to fork: this process has all that a rank starts from.
  void seat_ranks(const control::Seating& seating) {
    report(seating.news);
    for (RankProcess& process : processes_) {
      if (!is_current(process)) process.kill();
    }
    const Roster& roster = uplink_.roster();  // The newest, if several came at once.
    tell(control::Seating{roster});
    const std::vector<control::Status> running = statuses();
    for (const int rank : roster.ranks_on(*roster.index_of(uplink_.machine().id))) {
      if (std::ranges::count(running, rank, &control::Status::rank) > 0) continue;
      processes_.emplace_back(launch_, main_, roster, rank, clock_.now());
    }
    pulses_.make_due();
  }

  void report(const std::vector<std::string>& news) const {
    if (!launch_.site.manager.empty() && !uplink_.coordinates()) return;
    for (const std::string& line : news) log_line(line);
  }

  const Launch& launch_;
  const RankMain& main_;
  DeferSignals deferred_;
  SignalQueue signals_;
  AwakeClock clock_;
  Uplink uplink_;
  std::list<RankProcess> processes_;
  Every pulses_{control::kBeat};
  int stop_signal_ = 0;
  double stopped_at_ = 0;
  std::optional<control::End> end_;
};

}  // namespace

std::vector<std::string> run_ranks(const Launch& launch, const RankMain& main,
                                   const Duties& duties) {
  control::End end = Launcher(launch, main, duties).run();
  end.error.raise();
  return std::move(end.results);
}

}  // namespace shardwright
