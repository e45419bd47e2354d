#pragma once

#include <csignal>
#include <optional>
#include <stdexcept>
#include <string>

#include "files/file.h"

namespace shardwright {

/// A signal asked the job to stop, and every rank has been ended.
struct Interrupted : std::runtime_error {
  explicit Interrupted(int number, const std::string& outcome = "all ranks have stopped")
      : std::runtime_error("interrupted: " + outcome), signal(number) {}
  int signal;
};

/// While one exists, the signals that stop a job wait for a SignalQueue, and SIGPIPE is ignored.
/// Files can then be set up, saved and cleaned up without being cut short. Children inherit that.
class DeferSignals {
 public:
  DeferSignals();
  DeferSignals(const DeferSignals&) = delete;
  DeferSignals& operator=(const DeferSignals&) = delete;
  ~DeferSignals();

 private:
  sigset_t earlier_{};
  sighandler_t earlier_on_pipe_;
};

/// The deferred signals, as something to poll. A child's end wakes it too.
class SignalQueue {
 public:
  SignalQueue();

  int descriptor() const { return queue_.get(); }
  /// The next request to stop.
  std::optional<int> take() const;

 private:
  Descriptor queue_;
};

}  // namespace shardwright
