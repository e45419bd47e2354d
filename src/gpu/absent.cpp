#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "base/error.h"
#include "gpu/gpu.h"

namespace shardwright {
namespace {

[[noreturn]] void refuse() {
  throw Failure("this build has no CUDA; make one with ./dev build cuda");
}

}  // namespace

bool built_with_cuda() { return false; }
int count_gpus() { return 0; }
Gpu describe_gpu(int /*index*/) { refuse(); }
void use_gpu(int /*index*/) { refuse(); }
int64_t peak_gpu_bytes(int /*index*/) { refuse(); }
int64_t free_gpu_bytes() { refuse(); }
void launch_on_gpu(const KernelCall& /*call*/) { refuse(); }
std::function<void()> record_gpu_work(const std::function<void()>& /*work*/) { refuse(); }
void forbid_waiting_for_gpu(bool /*forbid*/) { refuse(); }

c10::intrusive_ptr<c10d::Backend> make_nccl_backend(
    const c10::intrusive_ptr<c10d::Store>& /*store*/, int /*index*/, int /*size*/) {
  refuse();
}

}  // namespace shardwright
