#pragma once

#include "cli/launch_flags.h"
#include "cli/layout_flags.h"
#include "planner/plan.h"
#include "planner/serving_plan.h"

namespace shardwright {

/// The flags that say what a layout is planned for: in `plan`, and with `--layout auto`.
struct PlannerFlags {
  std::optional<std::string> layout;
  std::optional<std::string> cluster;
  std::optional<int64_t> ranks;
  std::optional<std::string> software;
  std::optional<std::string> profiles;

  void add_to(Flags& flags);
  /// Those, and `--layout` itself.
  void add_with_layout(Flags& flags);

  /// Whether the layout is to be planned now. A file that `--layout` names is read into `values`.
  bool asks_for_plan(const Flags& flags, LayoutFlags& values) const;

  Profiles all_profiles() const;
  /// With `local`, it starts ranks and times them. `precision` may be "auto". All of the Problem
  /// but the model and the batch is filled in.
  Problem site(const LaunchFlags& launch, const std::string& precision) const;
};

/// `--precision`, where "auto" is fp32 on CPUs and bf16 on GPUs.
Precision choose_precision(const std::string& name, bool has_gpus);

/// What `serve` would do with these flags.
struct ServingWishes {
  std::string quantize = "none";
  std::string kv_cache = "auto";
  std::optional<int64_t> max_context;
  std::optional<int64_t> batch_tokens;
};
ServingProblem serving_problem(const Problem& site, const std::filesystem::path& config_file,
                               const ServingWishes& wishes, int64_t sequences);

}  // namespace shardwright
