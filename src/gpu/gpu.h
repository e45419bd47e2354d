#pragma once

#include <c10/util/intrusive_ptr.h>

#include <array>
#include <cstdint>
#include <functional>
#include <string>

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

// All that needs CUDA's own headers. A build links cuda.cpp or absent.cpp, so callers have no
// conditions; everything else reaches a GPU through ATen, and compiles in every build.
//
// These start the CUDA driver, which does not survive a fork: call them only in a rank.
namespace shardwright {

struct Gpu {
  std::string name;
  std::string identity;  ///< Unique among all GPUs.
  int generation = 0;    ///< The major number of its compute capability.
  bool shares_host_memory = false;
  bool has_fp8 = false;
};

/// One of our own kernels, which takes one struct.
struct KernelCall {
  const char* source = nullptr;  ///< CUDA text that lasts. It is compiled on first use.
  const char* name = nullptr;
  std::array<int64_t, 2> grid{};
  int threads = 0;
  void* argument = nullptr;
  /// It may start before earlier kernels end, since it waits for them itself.
  bool starts_early = false;
};

/// Safe to call anywhere.
bool built_with_cuda();

int count_gpus();
Gpu describe_gpu(int index);
/// Makes it this process's GPU.
void use_gpu(int index);
int64_t peak_gpu_bytes(int index);
int64_t free_gpu_bytes();
/// On the stream that ATen is using.
void launch_on_gpu(const KernelCall& call);
/// Records what `work` queues, without running it, as a CUDA graph. The result queues all of it at
/// once, on the same addresses, and keeps the memory of the tensors that `work` made.
std::function<void()> record_gpu_work(const std::function<void()>& work);
/// While on, any ATen call that makes the host wait for the GPU throws.
void forbid_waiting_for_gpu(bool forbid);

c10::intrusive_ptr<c10d::Backend> make_nccl_backend(const c10::intrusive_ptr<c10d::Store>& store,
                                                    int index, int size);

}  // namespace shardwright
