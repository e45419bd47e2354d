// Serving's own GPU kernels. NVRTC compiles them when a rank starts, so building needs no nvcc.
// They use only shared memory and barriers, so the tests can also run them on a CPU's threads.

#include "ops/cuda/serving_arguments.h"

namespace shardwright::cuda {

#ifdef __CUDACC__
__device__ float from_half(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ unsigned short to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
#endif

struct alignas(16) Four {
  float values[4];
};

// Before its scale. An integer is put in the low bits of 2^23, which is faster than converting it.
template <Format kFormat>
__device__ float element(unsigned word, int place) {
  using Form = Bits<kFormat>;
  if constexpr (Form::kIsInteger) {
    const unsigned level = (word >> (place * Form::kWidth)) & ((1U << Form::kWidth) - 1);
    return __uint_as_float(level | 0x4B000000U) - (8388608.0F + Form::kZero);
  } else if constexpr (kFormat == Format::f16) {
    return from_half(static_cast<unsigned short>(word >> (place * 16)));
  } else if constexpr (kFormat == Format::bf16) {
    return __uint_as_float(place == 0 ? word << 16 : word & 0xFFFF0000U);
  } else {
    return __uint_as_float(word);
  }
}

// Calls `visit(weights, scale, block)` with this lane's row of the panel. Warps take turns.
template <Format kFormat, typename Visit>
__device__ void for_each_block_in(const ProductArguments& in, Visit visit) {
  using Form = Bits<kFormat>;
  const int lane = threadIdx.x % kPanelRows;
  for (int block = threadIdx.x / kPanelRows; block < in.blocks;
       block += kProductThreads / kPanelRows) {
    const long index = static_cast<long>(blockIdx.x) * in.blocks + block;
    const unsigned* words = in.words + index * Form::kWordsInABlock * kPanelRows + lane;
    float weights[kBlockColumns];
#pragma unroll
    for (int column = 0; column < kBlockColumns; ++column) {
      weights[column] =
          element<kFormat>(words[column / Form::kInAWord * kPanelRows], column % Form::kInAWord);
    }
    visit(weights, Form::kIsInteger ? from_half(in.scales[index * kPanelRows + lane]) : 1.0F,
          block);
  }
}

template <typename Visit>
__device__ void for_each_block(const ProductArguments& in, Visit visit) {
  if (in.format == Format::f32) for_each_block_in<Format::f32>(in, visit);
  if (in.format == Format::f16) for_each_block_in<Format::f16>(in, visit);
  if (in.format == Format::bf16) for_each_block_in<Format::bf16>(in, visit);
  if (in.format == Format::int8) for_each_block_in<Format::int8>(in, visit);
  if (in.format == Format::int4) for_each_block_in<Format::int4>(in, visit);
}

// The grid is [panels, runs of tokens]. `out` is fp32, [tokens, outputs].
extern "C" __global__ void __launch_bounds__(kProductThreads) multiply_packed(ProductArguments in) {
  __shared__ float partial[kProductTokens][kProductThreads];
  const int first = blockIdx.y * kProductTokens;
  float totals[kProductTokens] = {};
  for_each_block(in, [&](const float* weights, float scale, int block) {
#pragma unroll
    for (int token = 0; token < kProductTokens; ++token) {
      if (first + token >= in.tokens) break;
      const Four* inputs = reinterpret_cast<const Four*>(
          in.inputs + ((first + token) * in.blocks + block) * kBlockColumns);
      float sum = 0;
#pragma unroll
      for (int index = 0; index < kBlockColumns / 4; ++index) {
        const Four four = inputs[index];
#pragma unroll
        for (int place = 0; place < 4; ++place)
          sum += weights[4 * index + place] * four.values[place];
      }
      totals[token] += sum * scale;
    }
  });
#pragma unroll
  for (int token = 0; token < kProductTokens; ++token) partial[token][threadIdx.x] = totals[token];
  __syncthreads();
  const int token = threadIdx.x / kPanelRows;
  const int lane = threadIdx.x % kPanelRows;
  const int output = blockIdx.x * kPanelRows + lane;
  if (token >= kProductTokens || first + token >= in.tokens || output >= in.outputs) return;
  float sum = 0;
  for (int thread = lane; thread < kProductThreads; thread += kPanelRows)
    sum += partial[token][thread];
  static_cast<float*>(in.out)[static_cast<long>(first + token) * in.outputs + output] = sum;
}

// The grid is [panels]. `out` is bf16, [columns, outputs], for cuBLAS to multiply many tokens by.
extern "C" __global__ void __launch_bounds__(kProductThreads) unpack_panels(ProductArguments in) {
  const int output = blockIdx.x * kPanelRows + threadIdx.x % kPanelRows;
  for_each_block(in, [&](const float* weights, float scale, int block) {
#pragma unroll
    for (int column = 0; column < kBlockColumns; ++column) {
      const unsigned bits = __float_as_uint(weights[column] * scale);
      const unsigned rounded = scale == scale ? bits + 0x7FFFU + ((bits >> 16) & 1) : bits;
      const long place = static_cast<long>(block * kBlockColumns + column) * in.outputs + output;
      static_cast<unsigned short*>(in.out)[place] = static_cast<unsigned short>(rounded >> 16);
    }
  });
}

// For the sequence of this block's row. Values follow `padded_size` channels of keys.
__device__ long keys_of(const AttentionArguments& in, int kv_head, int position) {
  const long page = in.pages[in.starts[blockIdx.x] + position / in.page_tokens];
  return (page * in.kv_heads + kv_head) * 2 * in.padded_size * in.page_tokens;
}

__device__ long key_at(const AttentionArguments& in, int kv_head, int position) {
  return keys_of(in, kv_head, position) + position % in.page_tokens;
}

__device__ long value_at(const AttentionArguments& in, int kv_head, int position) {
  return keys_of(in, kv_head, position) +
         (in.page_tokens + position % in.page_tokens) * in.padded_size;
}

__device__ float read_cache(const AttentionArguments& in, long index) {
  return in.is_half ? from_half(static_cast<const unsigned short*>(in.cache)[index])
                    : static_cast<const float*>(in.cache)[index];
}

__device__ void write_cache(const AttentionArguments& in, long index, float value) {
  if (in.is_half) {
    static_cast<unsigned short*>(in.cache)[index] = to_half(value);
  } else {
    static_cast<float*>(in.cache)[index] = value;
  }
}

__device__ const float* head_in_row(const AttentionArguments& in, int head) {
  return in.qkv + (static_cast<long>(blockIdx.x) * (in.heads + 2 * in.kv_heads) + head) * in.size;
}

// The grid is [rows, KV heads].
extern "C" __global__ void store_in_pages(AttentionArguments in) {
  const int kv_head = blockIdx.y;
  const int position = static_cast<int>(in.positions[blockIdx.x]);
  for (int channel = threadIdx.x; channel < in.size; channel += kAttentionThreads) {
    write_cache(in, key_at(in, kv_head, position) + channel * in.page_tokens,
                head_in_row(in, in.heads + kv_head)[channel]);
    write_cache(in, value_at(in, kv_head, position) + channel,
                head_in_row(in, in.heads + in.kv_heads + kv_head)[channel]);
  }
}

// The grid is [rows, query heads]. A thread scores one key, and then sums some channels.
extern "C" __global__ void attend_pages(AttentionArguments in) {
  constexpr int kChannels = kWidestHead / kAttentionThreads;
  __shared__ float query[kWidestHead];
  __shared__ float scores[kAttentionThreads];
  __shared__ float weights[kAttentionThreads];
  __shared__ long values[kAttentionThreads];
  const int thread = threadIdx.x;
  const int head = blockIdx.y;
  const int kv_head = (head + in.group - in.first_group) / in.group;
  const int end = static_cast<int>(in.positions[blockIdx.x]) + 1;
  for (int channel = thread; channel < in.size; channel += kAttentionThreads) {
    query[channel] = head_in_row(in, head)[channel] * in.scale;
  }
  float maximum = -1e30F;
  float sum = 0;
  float mixed[kChannels] = {};
  for (int first = end > in.window ? end - in.window : 0; first < end; first += kAttentionThreads) {
    const int count = end - first < kAttentionThreads ? end - first : kAttentionThreads;
    __syncthreads();
    float score = 0;
    if (thread < count) {
      const long key = key_at(in, kv_head, first + thread);
      for (int channel = 0; channel < in.size; ++channel) {
        score += query[channel] * read_cache(in, key + channel * in.page_tokens);
      }
      values[thread] = value_at(in, kv_head, first + thread);
    }
    scores[thread] = score;
    __syncthreads();
    const float earlier = maximum;
    for (int key = 0; key < count; ++key) maximum = fmaxf(maximum, scores[key]);
    weights[thread] = expf(score - maximum);
    __syncthreads();
    const float rescale = expf(earlier - maximum);
    sum *= rescale;
    for (int key = 0; key < count; ++key) sum += weights[key];
#pragma unroll
    for (int index = 0; index < kChannels; ++index) {
      const int channel = thread + index * kAttentionThreads;
      mixed[index] *= rescale;
      for (int key = 0; channel < in.size && key < count; ++key) {
        mixed[index] += weights[key] * read_cache(in, values[key] + channel);
      }
    }
  }
#pragma unroll
  for (int index = 0; index < kChannels; ++index) {
    const int channel = thread + index * kAttentionThreads;
    const long row = static_cast<long>(blockIdx.x) * in.heads + head;
    if (channel < in.size) in.out[row * in.size + channel] = mixed[index] / sum;
  }
}

}  // namespace shardwright::cuda
