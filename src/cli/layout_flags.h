#pragma once

#include <optional>
#include <string>

#include "cli/flags.h"
#include "planner/choices.h"

namespace shardwright {

/// The flags that say how a model is split.
struct LayoutFlags {
  int64_t tensor = 1;
  int64_t columns = 1;
  int64_t pipeline = 1;
  std::optional<int64_t> replicas;
  int64_t context = 1;
  std::string context_mode = "ring";
  int64_t experts = 1;
  int64_t expert_tensor = 1;
  std::string schedule = "1f1b";
  std::optional<int64_t> chunks;
  bool sequence_parallel = false;
  bool no_scatter_gather = false;
  int64_t zero = 0;
  std::optional<int64_t> zero_group;
  std::string recompute = "none";
  int64_t bucket_size = Strategy().bucket_size;
  std::vector<int64_t> stages;
  std::optional<int64_t> micro_batch;

  void add_mesh_flags(Flags& flags);
  void add_expert_flags(Flags& flags);
  void add_to(Flags& flags);
  /// Throws InputError for what no model could make work.
  Strategy strategy(int nodes) const;

  /// Those that were given.
  Fixed fixed(const Flags& flags) const;
  /// Takes the candidate's values for those that were not.
  void adopt(const Candidate& candidate, const Flags& flags);

 private:
  /// What no ranks could make work.
  void check_combination() const;
  Mesh mesh(int nodes) const;
};

/// Logs the flags that this layout leaves with less to do than their user may think.
void warn_of_idle_flags(const Layout& layout);

/// Such as "tp 2 x pp 1 x dp 4". It names the other axes only if they are used.
std::string describe_mesh(const Mesh& mesh);
/// One line for the log.
std::string describe_layout(const Layout& layout, int64_t micro_batch);

}  // namespace shardwright
