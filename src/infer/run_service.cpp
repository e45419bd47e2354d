#include "infer/run_service.h"

#include <c10/core/InferenceMode.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/wire.h"
#include "infer/stage.h"
#include "launch/net/token.h"
#include "serve/head_process.h"

namespace shardwright {
namespace {

constexpr double kSecondsToSpin = 0.002;  // The next step usually comes sooner than a wake-up.
constexpr int kMillisecondsToSleep = 200;
constexpr int kMostLossesWhileLoading = 3;

// Whether a rank of this machine has loaded since the last start. It is shared across forks.
class LoadedFlag {
 public:
  LoadedFlag()
      : flag_(mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)) {
    if (flag_ == MAP_FAILED) throw Failure("cannot map memory: {}", system_error_text());
  }
  LoadedFlag(const LoadedFlag&) = delete;
  LoadedFlag& operator=(const LoadedFlag&) = delete;
  ~LoadedFlag() { munmap(flag_, 1); }

  bool exchange(bool value) const { return std::exchange(*static_cast<bool*>(flag_), value); }

 private:
  void* flag_;
};

struct HeadAccess {
  std::string token;
  int port = 0;  // Known only on node 0.
};

Channel call_head(const RankSeat& seat, const HeadAccess& head) {
  const int port =
      from_bytes<int>(seat.rendezvous.exchange("the head's port", to_bytes(head.port)).front());
  std::optional<Descriptor> socket = start_connecting({seat.roster.machines.front().address, port});
  if (!socket) throw Failure("cannot reach the head: {}", system_error_text());
  return {std::move(*socket), head.token, Channel::Side::caller};
}

Step await_step(Channel& head, Generation& generation) {
  for (const double start = steady_seconds();;) {
    if (const auto bytes = head.receive()) return from_bytes<Step>(*bytes);
    if (head.is_over()) throw LinkFailure("lost the head: {}", head.reason());
    generation.progress();
    const double waited = steady_seconds() - start;
    if (waited < kSecondsToSpin) {
      std::this_thread::yield();
      continue;
    }
    generation.rendezvous().lifeline().note_progress();
    pollfd interest = head.interest();
    poll(&interest, 1, std::min(static_cast<int>(waited * 1000), kMillisecondsToSleep));
  }
}

void take_steps(Stage& stage, Channel& head) {
  Lifeline& lifeline = stage.generation().rendezvous().lifeline();
  const Doing doing(lifeline, "serving", Doing::waiting);
  for (Step step; !(step = await_step(head, stage.generation())).ends_job;) {
    const Doing running(lifeline, "a step", Doing::waiting);
    if (auto outcome = stage.run(step)) head.send(to_bytes<RankMessage>(std::move(*outcome)));
  }
}

void serve_as_rank(const ServingJob& serving, const RankSeat& seat, const HeadAccess& access,
                   const LoadedFlag& loaded) {
  const c10::InferenceMode no_autograd;
  Stage stage(serving, seat);
  stage.run({{0}, {{{0, 1}, 0, {0}}}, {Draw()}});  // Whatever a first step connects or compiles.
  Channel head = call_head(seat, access);
  loaded.exchange(true);
  head.send(to_bytes<RankMessage>(Ready{seat.roster.job, seat.rank, stage.capacity()}));
  try {
    with_plain_errors([&] { take_steps(stage, head); });
  } catch (const LinkFailure& failure) {
    // If another's loss is behind it, that is what the launchers will report in the meantime.
    std::this_thread::sleep_for(
        std::chrono::duration<double>(serving.job.launch.timeouts.silence + 1));
    throw DeviceFailure("{}", failure.what());
  }
  stage.generation().leave();
}

Descriptor listen_for_ranks(const Site& site) {
  const std::string host = !site.rendezvous || site.rendezvous->host == "localhost"
                               ? "127.0.0.1"
                               : site.rendezvous->host;
  return listen_at({is_address(host) ? host : ""});
}

}  // namespace

// After a loss every rank starts afresh. The lost one must load in any case, and the others do so
// in the same time.
void run_service(const ServingJob& serving, OnLoss on_loss, const Client& client) {
  const Job& job = serving.job;
  Launch launch = job.launch;
  launch.ranks = job.layout.mesh.ranks();
  HeadAccess access{launch.site.rendezvous ? job_token() + launch.site.job + "head"
                                           : random_name(64)};
  std::optional<HeadProcess> head;
  if (launch.site.node == 0) {
    Descriptor listener = listen_for_ranks(launch.site);
    access.port = local_end(listener.get()).port;
    head.emplace([&](const std::function<void()>& started) {
      Service service({job.layout.mesh, serving.limits, serving.most_waiting,
                       job.source.spec.vocabulary_size, launch.timeouts.stall},
                      std::move(listener), access.token);
      client(service, started);
    });
  }

  const LoadedFlag loaded;
  const auto be_rank = [&](const RankSeat& seat) {
    with_plain_errors([&] { serve_as_rank(serving, seat, access, loaded); });
    return std::string();
  };
  for (int losses_while_loading = 0;;) {
    try {
      run_ranks(launch, be_rank);
      break;
    } catch (const Loss& loss) {
      if (head && head->has_ended()) head->wait();
      losses_while_loading = loaded.exchange(false) ? 0 : losses_while_loading + 1;
      if (on_loss == OnLoss::stop || losses_while_loading == kMostLossesWhileLoading) throw;
      log_warning("{}. Starting again", loss.what());
      if (head) launch.timeouts.joining = INFINITY;  // It keeps reporting its health meanwhile.
    }
  }
  if (head) head->wait();
}

}  // namespace shardwright
