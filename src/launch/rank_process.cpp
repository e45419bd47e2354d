#include "launch/rank_process.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "base/clock.h"
#include "launch/cores.h"

namespace shardwright {
namespace {

// True if the generation ends within `seconds`.
bool await_end(const Rendezvous& rendezvous, double seconds) {
  const double deadline = steady_seconds() + seconds;
  poll_until([&] { return rendezvous.has_ended() || steady_seconds() > deadline; });
  return rendezvous.has_ended();
}

// Returns when the generation ends. If the job ends first, the launcher kills this process.
void run_generation(const Launch& launch, const RankMain& main, const RankSeat& seat) {
  const Rendezvous& rendezvous = seat.rendezvous;
  Lifeline& lifeline = rendezvous.lifeline();
  try {
    std::string result = main(seat);
    std::fflush(nullptr);
    lifeline.send(control::Result{rendezvous.generation(), seat.rank, std::move(result)});
    lifeline.enter("the end of the job", /*waiting=*/true);
  } catch (const LinkFailure& failure) {
    // Long enough for the loss behind it to be found, even by a new coordinator.
    lifeline.enter(std::string(control::kBrokenLink), /*waiting=*/true);
    if (await_end(rendezvous, 5 * launch.timeouts.silence)) return;
    lifeline.give_up({failure.what()}, "");
  } catch (const DeviceFailure& failure) {
    if (rendezvous.has_ended()) return;
    lifeline.give_up({}, fmt::format("failed: {}", failure.what()));
  } catch (const std::exception& error) {
    if (rendezvous.has_ended()) return;  // If the fault is this rank's own, it will come again.
    std::fflush(nullptr);
    lifeline.give_up(control::Error::from(error), "");
  }
  poll_until([&] { return rendezvous.has_ended(); });
}

[[noreturn]] void be_rank(const Launch& launch, const RankMain& main, const Roster& first, int rank,
                          Descriptor socket, pid_t parent) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  dup2(STDERR_FILENO, STDOUT_FILENO);  // Libraries log there, but it is for the result alone.
  Lifeline lifeline(std::move(socket), first, rank);

  const int neighbours = first.machine_of(rank).neighbours;
  const int threads = launch.threads.value_or(default_threads(neighbours));
  const RankMain pinned = [&](const RankSeat& seat) {
    if (seat.device() < neighbours) {
      static const auto mine =
          processors_for(available_cores(), neighbours, threads, seat.device());
      pin_to(mine);
    }
    return main(seat);
  };
  while (true) {
    const Roster roster = lifeline.roster();
    run_generation(launch, pinned,
                   {rank, threads, roster, {lifeline, roster.generation, rank, launch.ranks}});
    lifeline.leave_all();
  }
}

}  // namespace

RankProcess::RankProcess(const Launch& launch, const RankMain& main, const Roster& roster, int rank,
                         double now)
    : RankProcess(launch, main, roster, rank, now, socket_pair()) {}

RankProcess::RankProcess(const Launch& launch, const RankMain& main, const Roster& roster, int rank,
                         double now, std::pair<Descriptor, Descriptor> ends)
    : channel_(std::move(ends.first)),
      status_{.rank = rank, .since = roster.places[rank].since},
      timeout_(launch.timeouts.silence),
      heard_(now) {
  std::fflush(nullptr);
  const pid_t parent = getpid();
  status_.pid = fork();
  if (status_.pid < 0) throw Failure("cannot start rank {}: {}", rank, system_error_text());
  if (status_.pid == 0) be_rank(launch, main, roster, rank, std::move(ends.second), parent);
}

// A process that is stuck in a driver may never die, and must not hold the launcher with it.
RankProcess::~RankProcess() {
  kill();
  const double deadline = steady_seconds() + timeout_;
  poll_until([&] {
    reap();
    return reaped_ || steady_seconds() > deadline;
  });
}

void RankProcess::kill() {
  if (!reaped_) ::kill(status_.pid, SIGKILL);
}

void RankProcess::reap() {
  int how = 0;
  if (reaped_ || waitpid(status_.pid, &how, WNOHANG) != status_.pid) return;
  reaped_ = true;
  if (is_in_trouble()) return;
  status_.loss =
      WIFSIGNALED(how)
          ? fmt::format("was ended by signal {} ({}){}", WTERMSIG(how), strsignal(WTERMSIG(how)),
                        WTERMSIG(how) == SIGKILL ? ", as when memory runs out" : "")
          : fmt::format("exited with {}", WEXITSTATUS(how));
}

std::vector<control::Message> RankProcess::listen(double now) {
  std::vector<control::Message> messages;
  while (auto message = control::receive(channel_)) {
    heard_ = now;
    if (auto* status = std::get_if<control::Status>(&*message)) {
      if (!is_in_trouble()) status_ = std::move(*status);
    } else {
      messages.push_back(std::move(*message));
    }
  }
  reap();
  if (!is_in_trouble() && now - heard_ > timeout_) {
    status_.loss = fmt::format("is frozen: it has been silent for {:g} s", timeout_);
  }
  if (!status_.loss.empty()) kill();  // So that it cannot wake, and touch its peers' memory.
  return messages;
}

}  // namespace shardwright
