#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/facts.h"
#include "launch/rank_seat.h"
#include "launch/signals.h"
#include "launch/site.h"

namespace shardwright {

/// In seconds.
struct Timeouts {
  double silence = 30;  ///< For a rank or a machine that sends no heartbeat.
  double stall = 600;   ///< For a job in which every rank is alive, and none gets any further.
  double joining = 1800;
};

/// How to start a job's ranks.
struct Launch {
  int ranks = 1;
  std::optional<int> threads;  ///< For each rank; by default its share of the cores.
  Site site;
  Timeouts timeouts;
  Facts facts;  ///< Every machine must have the same.

  // What this machine offers. See Machine.
  std::optional<int> local_ranks;
  int spares = 0;
  std::string rack;
  int gpus = 0;
  std::string gpu_identities;
  bool may_share_gpus = false;

  /// Whether a signal only asks the ranks to stop, and leaves it to them to return.
  bool stops_gracefully = false;
  /// A folder that all machines share. A job needs one to outlive its coordinator.
  std::optional<std::filesystem::path> folder;
};

inline void add_facts(Launch& launch, const Facts& facts) {
  for (const Fact& fact : facts) {
    if (std::ranges::count(launch.facts, fact.name, &Fact::name) == 0) launch.facts.push_back(fact);
  }
}

/// Work on the shared folder, which exactly one launcher does.
struct Duties {
  /// Once all machines agree, before any rank starts.
  std::function<void()> prepare = [] {};
  std::function<void(const std::vector<std::string>& results)> finish = [](const auto&) {};
  /// After success or failure, unless another part of the job may be going on.
  std::function<void()> tidy = [] {};
};

/// Returns the rank's result, in any form that the caller can read back.
///
/// When a spare takes a lost rank's place, the survivors' calls end with GenerationEnded, and are
/// made again with a new seat. What they captured by reference is as they left it.
using RankMain = std::function<std::string(const RankSeat&)>;

/// Meets the job's other machines, runs `main` in a forked process for each of this one's ranks,
/// and returns the results of all ranks, in order.
///
/// Ranks inherit whatever the caller has read and checked, so bad input is reported once. The
/// caller must have no other thread, and must not have run LibTorch. A rank that fails, or is lost
/// with no spare left, ends the others, and its reason is thrown on every machine. No rank outlives
/// this call, or this process.
std::vector<std::string> run_ranks(const Launch& launch, const RankMain& main,
                                   const Duties& duties = {});

}  // namespace shardwright
