#pragma once

// Runs our CUDA kernels on a CPU, with a thread for each of a block's.

#include <c10/util/Float8_e4m3fn.h>
#include <c10/util/Half.h>

#include <atomic>
#include <barrier>
#include <bit>
#include <cmath>
#include <map>
#include <thread>

#include "gpu/gpu.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming,
// bugprone-suspicious-include)
namespace shardwright::cuda {

struct Index {
  int x = 0;
  int y = 0;
};
inline thread_local Index threadIdx;
inline thread_local Index blockIdx;
inline thread_local std::barrier<>* block_barrier;

inline void __syncthreads() { block_barrier->arrive_and_wait(); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float from_half(unsigned short bits) { return std::bit_cast<c10::Half>(bits); }
inline unsigned short to_half(float value) { return c10::Half(value).x; }
inline unsigned short to_e4m3_pair(float low, float high) {
  return c10::Float8_e4m3fn(low).x | c10::Float8_e4m3fn(high).x << 8;
}
inline void atomicMax(unsigned* place, unsigned value) {
  const std::atomic_ref<unsigned> held(*place);
  for (unsigned seen = held; seen < value && !held.compare_exchange_weak(seen, value);) continue;
}

}  // namespace shardwright::cuda

#define __device__ inline
#define __global__ inline
#define __shared__ static
#define __launch_bounds__(threads)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunknown-pragmas"
#include "ops/cuda/fp8.cu"
#include "ops/cuda/serving.cu"
#pragma GCC diagnostic pop
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming,
// bugprone-suspicious-include)

namespace shardwright::cuda {

inline void launch_on_threads(const KernelCall& call) {
  const auto with = [&]<typename Argument>(void (*kernel)(Argument)) -> std::function<void()> {
    return [&call, kernel] { kernel(*static_cast<Argument*>(call.argument)); };
  };
  const std::function<void()> kernel = std::map<std::string, std::function<void()>>{
      {"round_rows", with(round_rows)},       {"measure_columns", with(measure_columns)},
      {"round_columns", with(round_columns)}, {"multiply_packed", with(multiply_packed)},
      {"unpack_panels", with(unpack_panels)}, {"store_in_pages", with(store_in_pages)},
      {"attend_pages", with(attend_pages)}}.at(call.name);
  std::barrier<> barrier(call.threads);
  std::vector<std::jthread> threads(call.threads);
  for (int thread = 0; thread < call.threads; ++thread) {
    threads[thread] = std::jthread([&, thread] {
      threadIdx = {thread};
      block_barrier = &barrier;
      for (blockIdx.x = 0; blockIdx.x < call.grid[0]; ++blockIdx.x) {
        for (blockIdx.y = 0; blockIdx.y < call.grid[1]; ++blockIdx.y) {
          kernel();
          __syncthreads();
        }
      }
    });
  }
}

}  // namespace shardwright::cuda
