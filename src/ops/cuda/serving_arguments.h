#pragma once

#include "ops/packed_layout.h"

// Each kernel of serving.cu takes one of these. This also compiles as CUDA.
namespace shardwright::cuda {

constexpr int kProductThreads = 512;
constexpr int kProductTokens = 4;  ///< That a block of threads takes.
constexpr int kAttentionThreads = 128;
constexpr int kWidestHead = 256;

struct ProductArguments {
  Format format;
  int blocks;
  int outputs;
  int tokens;
  const unsigned* words;
  const unsigned short* scales;
  const float* inputs;  ///< [tokens, blocks * kBlockColumns]
  void* out;
};

struct AttentionArguments {
  int heads;
  int kv_heads;
  int size;
  int padded_size;
  int page_tokens;
  int window;
  int first_group;  ///< The query heads that read KV head 0. On a shard it may have fewer.
  int group;
  float scale;
  bool is_half;
  const long* positions;
  const long* starts;
  const long* pages;
  const float* qkv;
  void* cache;
  float* out;
};

}  // namespace shardwright::cuda
