// Head norms, RoPE and the cache write. A thread takes one vector from each half of one head, so
// the pairs that turn together are its own.

#include "backends/cuda/attention/cache_layout.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/fp8.cuh"
#include "backends/cuda/rows/rows.h"

namespace sailfin::cuda {
namespace {

constexpr int kThreads = 128;

/// One vector of an FP8 head.
__device__ __forceinline__ uint4 interleave_codes(const Floats& low, const Floats& high,
                                                  float factor) {
  const auto pair = [&](int i) { return float2{low.at[i] * factor, high.at[i] * factor}; };
  return {pack_codes(pair(0), pair(1)), pack_codes(pair(2), pair(3)), pack_codes(pair(4), pair(5)),
          pack_codes(pair(6), pair(7))};
}

template <typename T, int kDim, bool kIsFp8>
__global__ void __launch_bounds__(kThreads) rope_cache(const RopeCacheArgs args) {
  using Layout = HeadLayout<kDim, kIsFp8>;
  constexpr int kHeadVectors = kDim / kVectorSize;
  constexpr int kHeadThreads = kHeadVectors / 2;
  release_successor();
  const AttentionShape& shape = args.shape;
  const int heads = shape.query_heads + 2 * shape.kv_heads;
  const unsigned row_blocks = ceil_div(heads * kHeadThreads, kThreads);
  const std::int64_t row = blockIdx.x / row_blocks;
  const int thread = blockIdx.x % row_blocks * kThreads + threadIdx.x;
  // Spare threads repeat the last head, because whole warps take part in the norm's shuffles.
  const bool is_spare = thread / kHeadThreads >= heads;
  const int head = min(thread / kHeadThreads, heads - 1);
  const std::int64_t vector = thread % kHeadThreads;
  const bool is_query = head < shape.query_heads;
  const bool is_value = head >= shape.query_heads + shape.kv_heads;

  const int slot = args.step.cache_slots[row];
  const float* angles = args.rotations + std::int64_t{args.step.positions[row]} * kDim;
  const Floats cosines = load_floats(angles + vector * kVectorSize);
  const Floats sines = load_floats(angles + kDim / 2 + vector * kVectorSize);
  const float code_factor = 1 / (is_value ? args.cache.value_scale : args.cache.key_scale);
  wait_for_predecessor();

  uint4* source = static_cast<uint4*>(args.qkv.data) + (row * heads + head) * kHeadVectors;
  uint4 low_vector = source[vector];
  uint4 high_vector = source[kHeadThreads + vector];
  Floats low = unpack<T>(low_vector);
  Floats high = unpack<T>(high_vector);
  if (args.query_norm.scale != nullptr || args.key_norm.scale != nullptr) {
    float squares = 0;
    for (int i = 0; i < kVectorSize; ++i) {
      squares += low.at[i] * low.at[i] + high.at[i] * high.at[i];
    }
    squares = sum_lanes<kHeadThreads>(squares);
    const RmsNorm norm = is_query ? args.query_norm : args.key_norm;
    if (norm.scale != nullptr && !is_value) {
      const float factor = rsqrtf(squares / kDim + norm.epsilon);
      const Floats low_scales = load_floats(norm.scale + vector * kVectorSize);
      const Floats high_scales = load_floats(norm.scale + kDim / 2 + vector * kVectorSize);
      for (int i = 0; i < kVectorSize; ++i) {
        low.at[i] *= factor * low_scales.at[i];
        high.at[i] *= factor * high_scales.at[i];
      }
    }
  }
  if (is_spare) return;
  if (!is_value) {
    for (int i = 0; i < kVectorSize; ++i) {
      const float first = low.at[i];
      low.at[i] = first * cosines.at[i] - high.at[i] * sines.at[i];
      high.at[i] = first * sines.at[i] + high.at[i] * cosines.at[i];
    }
    low_vector = pack<T>(low);
    high_vector = pack<T>(high);
  }
  if (is_query) {
    source[vector] = low_vector;
    source[kHeadThreads + vector] = high_vector;
  } else if (slot != kNoCacheSlot) {
    const int kv_head = head - shape.query_heads - (is_value ? shape.kv_heads : 0);
    std::byte* page = static_cast<std::byte*>(is_value ? args.cache.values : args.cache.keys) +
                      Layout::locate(shape, page_index(shape, slot), kv_head, 0);
    const int token = slot & (shape.page_size - 1);
    const auto place = [&](int index) -> uint4& {
      return *reinterpret_cast<uint4*>(page + Layout::offset(token, index));
    };
    if constexpr (kIsFp8) {
      place(vector) = interleave_codes(low, high, code_factor);
    } else {
      place(vector) = low_vector;
      place(kHeadThreads + vector) = high_vector;
    }
  }
}

}  // namespace

void launch_rope_cache(const Queue& queue, const RopeCacheArgs& args) {
  const unsigned row_blocks =
      ceil_div(args.qkv.columns / (std::int64_t{2} * kVectorSize), kThreads);
  with_head(args, [&]<typename T, int kDim, bool kIsFp8>() {
    launch(queue, rope_cache<T, kDim, kIsFp8>, {args.step.rows * row_blocks, kThreads}, args);
  });
}

}  // namespace sailfin::cuda
