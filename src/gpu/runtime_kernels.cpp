// Compiles our own kernels with the NVRTC that LibTorch has loaded, and launches them.

#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/Exceptions.h>
#include <ATen/cuda/nvrtc_stub/ATenNVRTC.h>
#include <c10/cuda/CUDAStream.h>

#include <map>

#include "base/error.h"
#include "gpu/gpu.h"

namespace shardwright {
namespace {

CUmodule compile(const char* source) {
  const at::cuda::NVRTC& calls = at::globalContext().getNVRTC();
  const cudaDeviceProp& gpu = *at::cuda::getCurrentDeviceProperties();
  const std::string architecture = fmt::format("--gpu-architecture=sm_{}{}", gpu.major, gpu.minor);
  const std::array options = {architecture.c_str(), "--std=c++17"};
  nvrtcProgram program = nullptr;
  AT_CUDA_NVRTC_CHECK(
      calls.nvrtcCreateProgram(&program, source, "kernels.cu", 0, nullptr, nullptr));
  size_t size = 0;
  if (calls.nvrtcCompileProgram(program, options.size(), options.data()) != NVRTC_SUCCESS) {
    AT_CUDA_NVRTC_CHECK(calls.nvrtcGetProgramLogSize(program, &size));
    std::string log(size, '\0');
    AT_CUDA_NVRTC_CHECK(calls.nvrtcGetProgramLog(program, log.data()));
    throw Failure("cannot compile for {}; try --kernels portable. NVRTC said: {}", gpu.name, log);
  }
  AT_CUDA_NVRTC_CHECK(calls.nvrtcGetCUBINSize(program, &size));
  std::string binary(size, '\0');
  AT_CUDA_NVRTC_CHECK(calls.nvrtcGetCUBIN(program, binary.data()));
  AT_CUDA_NVRTC_CHECK(calls.nvrtcDestroyProgram(&program));
  CUmodule module = nullptr;
  AT_CUDA_DRIVER_CHECK(calls.cuModuleLoadData(&module, binary.data()));
  return module;
}

}  // namespace

void launch_on_gpu(const KernelCall& call) {
  static std::map<const char*, CUmodule> modules;
  const at::cuda::NVRTC& calls = at::globalContext().getNVRTC();
  CUmodule& module = modules[call.source];
  if (module == nullptr) module = compile(call.source);
  CUfunction function = nullptr;
  AT_CUDA_DRIVER_CHECK(calls.cuModuleGetFunction(&function, module, call.name));
  std::array arguments = {call.argument};
  AT_CUDA_DRIVER_CHECK(calls.cuLaunchKernel(function, call.grid[0], call.grid[1], 1, call.threads,
                                            1, 1, 0, c10::cuda::getCurrentCUDAStream(),
                                            arguments.data(), nullptr));
}

}  // namespace shardwright
