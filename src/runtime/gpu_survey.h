#pragma once

#include <optional>
#include <string>
#include <tuple>

namespace shardwright {

/// The GPUs that a job may use. A count of zero means that it runs on CPUs.
struct GpuSurvey {
  int count = 0;
  int oldest_generation = 0;
  std::string name;  ///< Of the first.
  std::string identities;
  std::string without_fp8;  ///< The name of one that has no FP8 instructions, if any.

  auto fields() { return std::tie(count, oldest_generation, name, identities, without_fp8); }
};

/// Asks in a process of its own, since one that has started the CUDA driver cannot fork ranks.
GpuSurvey survey_gpus();

/// What a command asks of the machine.
struct DeviceRequest {
  std::string device = "auto";  ///< Or "cpu", or "cuda".
  int ranks = 1;
  bool may_share = false;
};

/// Returns `found` if the job is to use those GPUs, and none if it is to run on CPUs. Throws
/// InputError if the request cannot be met.
GpuSurvey choose_gpus(const DeviceRequest& request, const GpuSurvey& found, bool has_cuda);

/// Throws InputError if one of them has no FP8 instructions.
void require_fp8(const GpuSurvey& gpus);

/// The maker's dense bf16 rate in TFLOP/s, for the cards whose name tells it.
std::optional<double> peak_bf16_tflops(const std::string& gpu_name);

}  // namespace shardwright
