#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include <cstdlib>

#include "gpu/gpu.h"

namespace shardwright {

bool built_with_cuda() { return true; }

int count_gpus() { return c10::cuda::device_count(); }

Gpu describe_gpu(int index) {
  const cudaDeviceProp& properties = *at::cuda::getDeviceProperties(index);
  return {properties.name, std::string(properties.uuid.bytes, sizeof properties.uuid.bytes),
          properties.major, properties.integrated != 0,
          std::pair(properties.major, properties.minor) >= std::pair(8, 9)};
}

void use_gpu(int index) {
  at::globalContext().lazyInitDevice(at::kCUDA);
  c10::cuda::set_device(index);
}

int64_t peak_gpu_bytes(int index) {
  constexpr auto kAllPools = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
  return c10::cuda::CUDACachingAllocator::getDeviceStats(index).allocated_bytes[kAllPools].peak;
}

int64_t free_gpu_bytes() {
  size_t free = 0;
  size_t total = 0;
  C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
  return static_cast<int64_t>(free);
}

std::function<void()> record_gpu_work(const std::function<void()>& work) {
  // The default stream cannot be recorded, and NCCL's threads go on calling CUDA meanwhile.
  const c10::cuda::CUDAStreamGuard aside(c10::cuda::getStreamFromPool());
  const auto graph = std::make_shared<at::cuda::CUDAGraph>();
  graph->capture_begin({0, 0}, cudaStreamCaptureModeThreadLocal);
  work();
  graph->capture_end();
  return [graph] { graph->replay(); };
}

void forbid_waiting_for_gpu(bool forbid) {
  using Mode = c10::cuda::SyncDebugMode;
  c10::cuda::warning_state().set_sync_debug_mode(forbid ? Mode::L_ERROR : Mode::L_DISABLED);
}

c10::intrusive_ptr<c10d::Backend> make_nccl_backend(const c10::intrusive_ptr<c10d::Store>& store,
                                                    int index, int size) {
  // Left to itself, the back end ends this process when a peer is lost.
  setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "0", /*overwrite=*/0);
  setenv("TORCH_NCCL_DUMP_ON_TIMEOUT", "0", /*overwrite=*/0);
  auto options = c10d::ProcessGroupNCCL::Options::create(/*is_high_priority_stream=*/true);
  // A rank may rightly wait long for a slow peer, and the launchers notice one that is lost.
  options->timeout = std::chrono::hours(24);
  return c10::make_intrusive<c10d::ProcessGroupNCCL>(store, index, size, options);
}

}  // namespace shardwright
