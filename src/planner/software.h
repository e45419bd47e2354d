#pragma once

#include <array>
#include <map>
#include <string>

namespace shardwright {

/// How a training stack works, and how well. Nothing here belongs to a model or to a run. The
/// defaults are what a fit starts from, and is drawn back to where the runs say little.
struct Software {
  // What it does. These are known from its source, and are never fitted.
  enum class Cuts {
    units,   ///< Stages of equal FLOPs, which may end inside a layer.
    layers,  ///< Equal numbers of layers.
    flops,   ///< Whole layers, of equal FLOPs.
  };
  std::string name;
  /// Shardwright remakes norms and activations rather than keep them, holds few logits at once,
  /// repeats no exchange in recomputation, and has all seven schedules.
  bool is_shardwright = false;
  bool flash_attention = true;
  Cuts cuts = Cuts::layers;
  double gradient_bytes = 4;
  double reduced_bytes = 4;  ///< Of a gradient's element, on its way between replicas.
  double zero_gathers = 1;   ///< For a unit, under ZeRO-3: 1 if its tensors travel together.

  // How well it does it.
  double product_efficiency = 0.92;   ///< Of the device's sustained rate,
  double attention_efficiency = 0.5;  ///< as are these two.
  double expert_efficiency = 0.8;
  double memory_efficiency = 0.5;  ///< Of its bandwidth, on the bytes that fused kernels move.
  double host_seconds = 1.5e-3;    ///< To launch one layer's forward and backward.
  double link_efficiency = 0.7;
  double network_efficiency = 0.6;
  double all_to_all_efficiency = 0.6;  ///< Times those two.
  double latency_factor = 1;
  double tensor_overlap = 0.15;  ///< The share of this traffic that computation can hide.
  double expert_overlap = 0.15;
  double data_overlap = 0.5;
  double pipeline_overlap = 0.5;
  double jitter = 0.01;          ///< The deviation of a rank's speed. All wait for the slowest.
  double activation_factor = 1;  ///< What it keeps, over what it must.
  double logit_bytes = 6;
  double buffer_gb = 1;
};

struct Constant {
  const char* name;
  double Software::* member;
  double least;
  double most;
};

inline constexpr std::array kConstants = {
    Constant{"product_efficiency", &Software::product_efficiency, 0.1, 1.1},
    Constant{"attention_efficiency", &Software::attention_efficiency, 0.05, 1.1},
    Constant{"expert_efficiency", &Software::expert_efficiency, 0.1, 1.1},
    Constant{"memory_efficiency", &Software::memory_efficiency, 0.02, 1.2},
    Constant{"host_seconds", &Software::host_seconds, 0, 0.03},
    Constant{"link_efficiency", &Software::link_efficiency, 0.05, 1},
    Constant{"network_efficiency", &Software::network_efficiency, 0.02, 1},
    Constant{"all_to_all_efficiency", &Software::all_to_all_efficiency, 0.05, 1},
    Constant{"latency_factor", &Software::latency_factor, 0, 100},
    Constant{"tensor_overlap", &Software::tensor_overlap, 0, 1},
    Constant{"expert_overlap", &Software::expert_overlap, 0, 1},
    Constant{"data_overlap", &Software::data_overlap, 0, 1},
    Constant{"pipeline_overlap", &Software::pipeline_overlap, 0, 1},
    Constant{"jitter", &Software::jitter, 0, 0.2},
    Constant{"activation_factor", &Software::activation_factor, 0.5, 3},
    Constant{"logit_bytes", &Software::logit_bytes, 1, 24},
    Constant{"buffer_gb", &Software::buffer_gb, 0, 16},
};

/// By name.
using Profiles = std::map<std::string, Software>;

Profiles built_in_profiles();
/// A profile in the file replaces the fields that it has of a known one. Throws InputError.
void read_profiles(const std::string& file, Profiles& profiles);
std::string to_json(const Profiles& profiles);

}  // namespace shardwright
