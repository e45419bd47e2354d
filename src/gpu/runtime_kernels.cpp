// Compiles our own kernels with the NVRTC that comes with LibTorch, and launches them.

#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <nvrtc.h>

#include <map>

#include "base/error.h"
#include "gpu/gpu.h"

namespace shardwright {
namespace {

void check(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) throw Failure("NVRTC failed: {}", nvrtcGetErrorString(result));
}

cudaLibrary_t compile(const char* source) {
  const cudaDeviceProp& gpu = *at::cuda::getCurrentDeviceProperties();
  const std::string architecture = fmt::format("--gpu-architecture=sm_{}{}", gpu.major, gpu.minor);
  const std::array options = {architecture.c_str(), "--std=c++20", "-default-device"};
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source, "kernels.cu", 0, nullptr, nullptr));
  size_t size = 0;
  if (nvrtcCompileProgram(program, options.size(), options.data()) != NVRTC_SUCCESS) {
    check(nvrtcGetProgramLogSize(program, &size));
    std::string log(size, '\0');
    check(nvrtcGetProgramLog(program, log.data()));
    throw Failure("cannot compile for {}; try --kernels portable. NVRTC said: {}", gpu.name, log);
  }
  check(nvrtcGetCUBINSize(program, &size));
  std::string binary(size, '\0');
  check(nvrtcGetCUBIN(program, binary.data()));
  check(nvrtcDestroyProgram(&program));
  cudaLibrary_t library = nullptr;
  C10_CUDA_CHECK(
      cudaLibraryLoadData(&library, binary.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  return library;
}

}  // namespace

void launch_on_gpu(const KernelCall& call) {
  static std::map<const char*, cudaLibrary_t> libraries;
  cudaLibrary_t& library = libraries[call.source];
  if (library == nullptr) library = compile(call.source);
  cudaKernel_t kernel = nullptr;
  C10_CUDA_CHECK(cudaLibraryGetKernel(&kernel, library, call.name));
  cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const bool is_early = call.starts_early && at::cuda::getCurrentDeviceProperties()->major >= 9;
  const cudaLaunchConfig_t settings{.gridDim = dim3(call.grid[0], call.grid[1]),
                                    .blockDim = dim3(call.threads),
                                    .stream = c10::cuda::getCurrentCUDAStream(),
                                    .attrs = &early,
                                    .numAttrs = is_early ? 1U : 0U};
  std::array arguments = {call.argument};
  C10_CUDA_CHECK(cudaLaunchKernelExC(&settings, kernel, arguments.data()));
}

}  // namespace shardwright
