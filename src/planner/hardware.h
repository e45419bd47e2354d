#pragma once

#include <string>
#include <vector>

#include "layout/precision.h"

namespace shardwright {

/// One GPU, or one rank's cores, and the links from it to the others. The members are the fields
/// of a cluster file, which docs/planning.md lists.
struct Cluster {
  std::string name;
  bool is_cpu = false;

  double bf16_tflops = 0;
  double fp8_tflops = 0;
  double fp32_tflops = 0;
  double sustained = 0.75;  ///< The share of those that large products keep up, once it is hot.
  double memory_gb = 0;
  double memory_gb_per_s = 0;
  /// Half of the results that it works on at once: what a product wastes in its last wave of tiles.
  double wave_elements = 2e6;
  double process_gb = 0;  ///< What an idle rank takes, if that counts against `memory_gb`.

  double node_gpus = 8;
  double domain_gpus = 8;  ///< How many the fast link joins.
  double link_gb_per_s = 0;
  double link_microseconds = 0;
  double network_gbit_per_s = 0;  ///< For each GPU.
  double network_microseconds = 0;
  double dollars_per_hour = 0;  ///< For each GPU; 0 if unknown.

  /// In FLOP/s. It is zero for a type that the device has no instructions for.
  double peak(Precision precision) const;
  double memory_bytes() const { return memory_gb * 1e9; }
};

std::vector<std::string> built_in_clusters();

/// A built-in name, in any letter case, or a file. Throws InputError.
Cluster open_cluster(const std::string& name);

/// As a file that `open_cluster` reads.
std::string to_json(const Cluster& cluster);

}  // namespace shardwright
