#pragma once

#include <sys/types.h>

#include <csignal>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

namespace shardwright {

/// What a rank's process is told.
struct RankSeat {
  int rank = 0;
  int ranks = 1;
  int threads = 1;
  /// The loopback port where ranks meet, and the socket already listening there, for rank 0 to
  /// serve.
  int port = 0;
  int listener = -1;
};

/// A signal asked the job to stop, and every rank has been ended.
struct Interrupted : std::runtime_error {
  explicit Interrupted(int number) : std::runtime_error("interrupted"), signal(number) {}
  int signal;
};

/// While one exists, SIGINT, SIGTERM and SIGHUP wait, unless `run_ranks` takes them. Files can then
/// be set up and cleaned up without being cut short.
class DeferSignals {
 public:
  DeferSignals();
  DeferSignals(const DeferSignals&) = delete;
  DeferSignals& operator=(const DeferSignals&) = delete;
  ~DeferSignals();

 private:
  sigset_t earlier_{};
};

/// Returns the rank's result, in any form that the caller can read back.
using RankMain = std::function<std::string(const RankSeat&)>;

/// Runs `main` in `ranks` forked processes, and returns their results in rank order.
///
/// Ranks inherit whatever the caller has read and checked, so bad input is reported once. The
/// caller must have no other thread, and must not have run LibTorch. The first rank to fail ends
/// the others, and its reason is thrown here. No rank outlives this call, or this process.
std::vector<std::string> run_ranks(
    int ranks, int threads, const RankMain& main,
    const std::function<void(const std::vector<pid_t>&)>& on_started = {});

}  // namespace shardwright
