#include "launch/signals.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include "base/error.h"

namespace shardwright {
namespace {

sigset_t deferred_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGUSR1}) sigaddset(&signals, number);
  struct sigaction on_hangup{};
  sigaction(SIGHUP, nullptr, &on_hangup);
  if (on_hangup.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);  // It is under nohup.
  return signals;
}

}  // namespace

// Ctrl-C also ends the `tee` that a log is piped to, which must not end a rank that is saving.
DeferSignals::DeferSignals() : earlier_on_pipe_(std::signal(SIGPIPE, SIG_IGN)) {
  std::signal(SIGCHLD, SIG_DFL);  // If inherited as ignored, no child could be waited for.
  const sigset_t signals = deferred_signals();
  sigprocmask(SIG_BLOCK, &signals, &earlier_);
}

DeferSignals::~DeferSignals() {
  sigprocmask(SIG_SETMASK, &earlier_, nullptr);
  std::signal(SIGPIPE, earlier_on_pipe_);
}

SignalQueue::SignalQueue() {
  const sigset_t signals = deferred_signals();
  queue_ = Descriptor(signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC));
  if (queue_.get() < 0) throw Failure("cannot watch for signals: {}", system_error_text());
}

std::optional<int> SignalQueue::take() const {
  signalfd_siginfo signal{};
  while (read(queue_.get(), &signal, sizeof signal) > 0) {
    if (signal.ssi_signo != SIGCHLD) return signal.ssi_signo;
  }
  return std::nullopt;
}

}  // namespace shardwright
