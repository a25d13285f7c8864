// Head norms, RoPE and the cache write. A thread takes one vector from each half of one head, so
// the pairs that turn together are its own. If only a part of the head turns, neighbours swap them.
//
// Attention hides later tokens with a weight of zero, which does not hide a NaN or infinite value.
// So such a value is written as zero and its key as NaN, which only rows that see it get. In an
// FP8 cache, the whole key becomes kFaultyCodes if any part of it or of its value is not finite.

#include "backends/cuda/attention/cache_layout.cuh"
#include "backends/cuda/plans/attention_plan.h"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/rows/cache_writes.cuh"
#include "backends/cuda/rows/rows.h"

namespace sailfin::cuda {
namespace {

constexpr int kThreads = 128;

/// Of the angles of a position, those for one vector of a head that is `width` wide or wider.
struct Angles {
  __device__ __forceinline__ Angles(const float* position, int width, int vector) {
    const int first = vector * kVectorSize % (width / 2);
    cosines = load_floats(position + first);
    sines = load_floats(position + width / 2 + first);
  }

  Floats cosines;
  Floats sines;
};

__device__ __forceinline__ void rotate_whole(Floats& low, Floats& high, const Angles& angles) {
  for (int i = 0; i < kVectorSize; ++i) {
    const float first = low.at[i];
    low.at[i] = first * angles.cosines.at[i] - high.at[i] * angles.sines.at[i];
    high.at[i] = first * angles.sines.at[i] + high.at[i] * angles.cosines.at[i];
  }
}

/// Turns the first `width` elements of a head. `angles` are those of `low`. The whole warp calls
/// it.
template <int kHeadThreads>
__device__ __forceinline__ void rotate_part(Floats& low, Floats& high, const Angles& angles,
                                            const float* position, int width, bool turns) {
  const int distance = width / 2 / kVectorSize;
  const bool reaches_high = 2 * distance > kHeadThreads;
  const Floats old_low = low;
  const auto turn = [&](Floats& own, int vector, const Angles& by) {
    const int partner = vector < distance ? vector + distance : vector - distance;
    for (int i = 0; i < kVectorSize; ++i) {
      float other = __shfl_sync(kAllLanes, old_low.at[i], partner, kHeadThreads);
      if (reaches_high) {
        const float other_high = __shfl_sync(kAllLanes, high.at[i], partner, kHeadThreads);
        if (partner >= kHeadThreads) other = other_high;
      }
      if (!turns || vector >= 2 * distance) continue;
      own.at[i] =
          own.at[i] * by.cosines.at[i] + (vector < distance ? -other : other) * by.sines.at[i];
    }
  };
  const int vector = threadIdx.x % kHeadThreads;
  turn(low, vector, angles);
  if (reaches_high)
    turn(high, kHeadThreads + vector, Angles(position, width, kHeadThreads + vector));
}

SAILFIN_HOST_DEVICE int head_count(const RopeCacheArgs& args) {
  const int index_heads = args.cache.index_keys == nullptr ? 0 : args.shape.kv_heads + 1;
  return args.shape.query_heads + 2 * args.shape.kv_heads + index_heads;
}

/// With kIsPlain, whole heads turn and there are no index heads.
template <typename T, int kDim, bool kIsFp8, bool kIsPlain, bool kNormsValues = false>
__global__ void __launch_bounds__(kThreads) rope_cache(const RopeCacheArgs args) {
  using Layout = HeadLayout<kDim, kIsFp8>;
  constexpr int kHeadThreads = kDim / kVectorSize / 2;
  release_successor();
  const AttentionShape& shape = args.shape;
  const int first_index = shape.query_heads + 2 * shape.kv_heads;
  const int heads = kIsPlain ? first_index : head_count(args);
  const int width = kIsPlain || args.rotary_dim == 0 ? kDim : args.rotary_dim;
  const unsigned row_blocks = ceil_div(heads * kHeadThreads, kThreads);
  const std::int64_t row = blockIdx.x / row_blocks;
  const int thread = blockIdx.x % row_blocks * kThreads + threadIdx.x;
  // Spare threads repeat the last head, because whole warps take part in the norm's shuffles.
  const bool is_spare = thread / kHeadThreads >= heads;
  const int head = min(thread / kHeadThreads, heads - 1);
  const std::int64_t vector = thread % kHeadThreads;
  const bool is_index = !kIsPlain && head >= first_index;
  const bool is_query = head < (is_index ? heads - 1 : shape.query_heads);
  const bool is_value = !is_index && head >= shape.query_heads + shape.kv_heads;

  const int slot = args.step.cache_slots[row];
  const float* position = args.rotations + std::int64_t{args.step.positions[row]} * width;
  const Angles angles(position, width, vector);
  const float code_factor = 1 / (is_value ? args.cache.value_scale : args.cache.key_scale);
  RmsNorm norm = is_query ? args.query_norm : args.key_norm;
  if (is_index) norm = is_query ? args.index_query_norm : args.index_key_norm;
  if (is_value) norm = kNormsValues ? args.value_norm : RmsNorm();
  Floats low_scales;
  Floats high_scales;
  if (norm.scale != nullptr) {
    low_scales = load_floats(norm.scale + vector * kVectorSize);
    high_scales = load_floats(norm.scale + kDim / 2 + vector * kVectorSize);
  }
  wait_for_predecessor();

  uint4* source = reinterpret_cast<uint4*>(static_cast<T*>(args.qkv.data) + row * args.qkv.columns +
                                           head * kDim);
  uint4 low_vector = source[vector];
  uint4 high_vector = source[kHeadThreads + vector];
  // A key's thread looks at the same part of its value, which no thread writes.
  const bool is_key = !is_query && !is_value && !is_index;
  const uint4* value = source + (is_key ? shape.kv_heads * 2 * kHeadThreads : 0);
  const uint4 low_value = value[vector];
  const uint4 high_value = value[kHeadThreads + vector];
  bool is_faulty = !is_finite<T>(low_value) || !is_finite<T>(high_value);
  // A norm spreads a fault over its head.
  if constexpr (kIsFp8 || kNormsValues) {
    is_faulty |= !is_finite<T>(low_vector) || !is_finite<T>(high_vector);
    is_faulty = max_lanes<kHeadThreads>(is_faulty ? 1.0F : 0.0F) > 0;
  }
  Floats low = unpack<T>(low_vector);
  Floats high = unpack<T>(high_vector);
  if (!kIsPlain || kNormsValues || args.query_norm.scale != nullptr ||
      args.key_norm.scale != nullptr) {
    float squares = 0;
    for (int i = 0; i < kVectorSize; ++i) {
      squares += low.at[i] * low.at[i] + high.at[i] * high.at[i];
    }
    squares = sum_lanes<kHeadThreads>(squares);
    if (norm.scale != nullptr) {
      const float factor = rsqrtf(squares / kDim + norm.epsilon);
      for (int i = 0; i < kVectorSize; ++i) {
        low.at[i] *= factor * low_scales.at[i];
        high.at[i] *= factor * high_scales.at[i];
      }
    }
  }
  if (width < kDim) rotate_part<kHeadThreads>(low, high, angles, position, width, !is_value);
  if (is_spare) return;
  if (kNormsValues || !is_value) {
    if (width == kDim && !is_value) rotate_whole(low, high, angles);
    low_vector = pack<T>(low);
    high_vector = pack<T>(high);
  }
  if (is_query) {
    source[vector] = low_vector;
    source[kHeadThreads + vector] = high_vector;
  } else if (is_index && slot != kNoCacheSlot) {
    using Wide = HeadLayout<kDim>;
    std::byte* page = static_cast<std::byte*>(args.cache.index_keys) +
                      Wide::locate_index(shape, page_index(shape, slot), 0);
    const int token = slot & (shape.page_size - 1);
    *reinterpret_cast<uint4*>(page + Wide::offset(token, vector)) = low_vector;
    *reinterpret_cast<uint4*>(page + Wide::offset(token, kHeadThreads + vector)) = high_vector;
  } else if (slot != kNoCacheSlot) {
    const int kv_head = head - shape.query_heads - (is_value ? shape.kv_heads : 0);
    std::byte* page = static_cast<std::byte*>(is_value ? args.cache.values : args.cache.keys) +
                      Layout::locate(shape, page_index(shape, slot), kv_head, 0);
    const int token = slot & (shape.page_size - 1);
    const auto place = [&](int index) -> uint4& {
      return *reinterpret_cast<uint4*>(page + Layout::offset(token, index));
    };
    if constexpr (kIsFp8) {
      place(vector) = is_faulty ? uint4{kFaultyCodes, kFaultyCodes, kFaultyCodes, kFaultyCodes}
                                : interleave_codes(low, high, code_factor);
    } else {
      if (is_faulty) {
        // All ones is a NaN in either type.
        const unsigned bits = is_value ? 0U : ~0U;
        low_vector = high_vector = {bits, bits, bits, bits};
      }
      place(vector) = low_vector;
      place(kHeadThreads + vector) = high_vector;
    }
  }
}

}  // namespace

void launch_rope_cache(const Queue& queue, const RopeCacheArgs& args) {
  const int head_dim = args.shape.head_dim;
  const unsigned row_blocks = ceil_div(head_count(args) * head_dim / (2 * kVectorSize), kThreads);
  const bool is_plain = args.cache.index_keys == nullptr && args.rotary_dim % head_dim == 0;
  const bool norms_values = args.value_norm.scale != nullptr;
  with_head<kSplitHead>(args, [&]<typename T, int kDim, bool kIsFp8>() {
    auto kernel = is_plain ? rope_cache<T, kDim, kIsFp8, true> : rope_cache<T, kDim, kIsFp8, false>;
    if (norms_values) kernel = rope_cache<T, kDim, kIsFp8, true, true>;
    launch(queue, kernel, {args.step.rows * row_blocks, kThreads}, args);
  });
}

}  // namespace sailfin::cuda
