#pragma once

#include <optional>
#include <string>

#include "cli/flags.h"
#include "launch/launch.h"
#include "runtime/gpu_survey.h"

namespace shardwright {

/// The flags that say where ranks run.
struct LaunchFlags {
  std::optional<int64_t> threads;
  std::string device = "auto";
  bool share_gpus = false;

  bool may_span_machines = false;
  std::optional<int64_t> nodes;
  std::optional<int64_t> node_rank;
  std::optional<std::string> rendezvous;
  std::optional<int64_t> local_ranks;
  std::optional<std::string> rack;
  Timeouts timeouts;

  int64_t spares = 0;
  int64_t spare_nodes = 0;
  bool standby = false;

  void add_device_flags(Flags& flags);
  /// Without these a command stays on one machine, and ignores srun, torchrun and mpirun.
  void add_machine_flags(Flags& flags);
  void add_spare_flags(Flags& flags);

  /// From the flags, or the environment. Throws InputError.
  Launch launch() const;
  int working_nodes(const Launch& launch) const;
  /// Also notes them in `launch`.
  GpuSurvey find_gpus(Launch& launch, int ranks) const;
};

}  // namespace shardwright
