#include "runtime/gpu_survey.h"

#include <algorithm>

#include "base/error.h"
#include "base/wire.h"
#include "gpu/gpu.h"
#include "launch/launch.h"

namespace shardwright {

GpuSurvey survey_gpus() {
  if (!built_with_cuda()) return {};
  const auto reports = run_ranks({}, [](const RankSeat&) {
    GpuSurvey survey{.count = count_gpus()};
    for (int index = 0; index < survey.count; ++index) {
      const Gpu gpu = describe_gpu(index);
      if (index == 0) survey = {survey.count, gpu.generation, gpu.name};
      survey.oldest_generation = std::min(survey.oldest_generation, gpu.generation);
      survey.identities += gpu.identity;
      if (!gpu.has_fp8) survey.without_fp8 = gpu.name;
    }
    return to_bytes(survey);
  });
  return from_bytes<GpuSurvey>(reports.front());
}

GpuSurvey choose_gpus(const DeviceRequest& request, const GpuSurvey& found, bool has_cuda) {
  if (request.device == "cpu" || (request.device == "auto" && found.count == 0)) return {};
  if (!has_cuda) {
    throw InputError(
        "--device cuda: this build has no CUDA; make one with ./dev build cuda, or use --device "
        "cpu");
  }
  if (found.count == 0) {
    throw InputError(
        "--device cuda: no GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use "
        "--device cpu");
  }
  if (found.oldest_generation < 8) {
    throw InputError(
        "a GPU here is older than the A100 (compute capability 8.0); leave it out with "
        "CUDA_VISIBLE_DEVICES, or use --device cpu");
  }
  if (request.ranks > found.count && !request.may_share) {
    throw InputError(
        "the layout needs {} GPUs, one a rank, but this machine has {}; lower --tp, --pp or --dp, "
        "or pass --share-gpus",
        request.ranks, found.count);
  }
  return found;
}

void require_fp8(const GpuSurvey& gpus) {
  if (gpus.without_fp8.empty()) return;
  throw InputError(
      "--precision fp8: the {} has no FP8 instructions, which came with compute capability 8.9; "
      "use --precision bf16, or --device cpu to check what the rounding does",
      gpus.without_fp8);
}

std::optional<double> peak_bf16_tflops(const std::string& gpu_name) {
  // A name that holds another comes before it.
  for (const auto& [part, tflops] : {std::pair{"GB200", 2500.0},
                                     {"B200", 2250.0},
                                     {"H100 PCIe", 756.0},
                                     {"H100 NVL", 835.0},
                                     {"H200 NVL", 835.0},
                                     {"H100", 989.0},
                                     {"H200", 989.0},
                                     {"A100-", 312.0},
                                     {"A100 ", 312.0},
                                     {"L40S", 362.0},
                                     {"GeForce RTX 4090", 165.0}}) {
    if (gpu_name.find(part) != std::string::npos) return tflops;
  }
  return std::nullopt;
}

}  // namespace shardwright
