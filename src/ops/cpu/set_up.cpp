#include "ops/cpu/set_up.h"

#include <ATen/Parallel.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <mutex>

#include "base/arena.h"

namespace shardwright {
namespace {

// malloc reuses small blocks well. Large ones it maps afresh each time.
constexpr size_t kLargeBytes = 64 << 10;

class ArenaAllocator : public c10::Allocator {
 public:
  // Never destroyed, since tensors may be freed until the process ends.
  static ArenaAllocator& instance() {
    static auto* allocator = new ArenaAllocator;
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    const std::scoped_lock lock(mutex_);
    void* address = bytes < kLargeBytes ? c10::alloc_cpu(bytes) : arena_.allocate(bytes);
    return {address, address, release, c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* target, const void* source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }

 private:
  static void release(void* address) {
    const std::scoped_lock lock(instance().mutex_);
    if (!instance().arena_.release(address)) c10::free_cpu(address);
  }

  std::mutex mutex_;
  Arena arena_;
};

}  // namespace

void set_up_cpu(int threads) {
  at::set_num_threads(threads);
  c10::SetCPUAllocator(&ArenaAllocator::instance(), /*priority=*/1);
}

}  // namespace shardwright
