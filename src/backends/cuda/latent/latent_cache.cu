// A block takes one row. Its first warp caches the latent and the RoPE key, with one vector from
// each half of either in a lane, and its second normalizes the compressed query.
//
// As in rope_cache.cu, a token with any part that is not finite gets a NaN key and a value of zero.

#include "backends/cuda/attention/cache_layout.cuh"
#include "backends/cuda/latent/latent.h"
#include "backends/cuda/latent/rope_pairs.cuh"
#include "backends/cuda/ptx/ampere.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/rows/cache_writes.cuh"

namespace sailfin::cuda {
namespace {

__device__ __forceinline__ float add_squares(const Floats& values, float sum) {
  for (const float value : values.at) sum += value * value;
  return sum;
}

__device__ __forceinline__ Floats scaled(Floats values, float factor, const Floats& scales) {
  for (int i = 0; i < kVectorSize; ++i) values.at[i] *= factor * scales.at[i];
  return values;
}

template <typename T>
__device__ __forceinline__ void normalize_query(const LatentCacheArgs& args, const uint4* source) {
  const std::int64_t width = args.queries.columns;
  const std::int64_t vectors = width / kVectorSize;
  const std::int64_t lane = threadIdx.x % kWarpSize;
  const float* scales = args.query_norm.scale;
  for (auto i = lane; i < vectors; i += kWarpSize) prefetch_to_l1(scales + i * kVectorSize);
  wait_for_predecessor();
  float squares = 0;
#pragma unroll 8
  for (auto i = lane; i < vectors; i += kWarpSize) {
    squares = add_squares(unpack<T>(source[i]), squares);
  }
  const float factor = rsqrtf(sum_lanes(squares) / width + args.query_norm.epsilon);
  uint4* target = static_cast<uint4*>(args.queries.data) + blockIdx.x * vectors;
#pragma unroll 2
  for (auto i = lane; i < vectors; i += kWarpSize) {
    target[i] =
        pack<T>(scaled(unpack<T>(source[i]), factor, load_floats(scales + i * kVectorSize)));
  }
}

/// Writes vector `vector` of each half of a head, or else words of `fault`.
template <typename T, typename Layout>
__device__ __forceinline__ void write_halves(const LatentCacheArgs& args, void* plane, int slot,
                                             int vector, const Floats (&halves)[2], bool is_faulty,
                                             unsigned fault) {
  std::byte* page = static_cast<std::byte*>(plane) +
                    Layout::locate(args.shape, page_index(args.shape, slot), 0, 0);
  const auto write = [&](int index, const uint4& sound) {
    *reinterpret_cast<uint4*>(page + Layout::offset(slot & (args.shape.page_size - 1), index)) =
        is_faulty ? uint4{fault, fault, fault, fault} : sound;
  };
  if constexpr (Layout::kHoldsCodes) {
    write(vector, interleave_codes(halves[0], halves[1], 1 / args.cache.key_scale));
  } else {
    write(vector, pack<T>(halves[0]));
    write(Layout::kTokenVectors / 2 + vector, pack<T>(halves[1]));
  }
}

template <typename T, bool kIsFp8>
__global__ void __launch_bounds__(2 * kWarpSize) latent_cache(const LatentCacheArgs args) {
  static_assert(kSplitHead == 2 * kWarpSize * kVectorSize, "a lane has two vectors of a latent");
  constexpr int kRopeLanes = kLatentRope / kVectorSize / 2;
  release_successor();
  const uint4* source = static_cast<const uint4*>(args.compressed.data) +
                        blockIdx.x * (args.compressed.columns / kVectorSize);
  if (threadIdx.x >= kWarpSize) return normalize_query<T>(args, source);

  source += args.queries.columns / kVectorSize;
  const std::int64_t lane = threadIdx.x;
  const int rope_vector = threadIdx.x % kRopeLanes;
  const int slot = args.step.cache_slots[blockIdx.x];
  const int position = slot == kNoCacheSlot ? 0 : args.step.positions[blockIdx.x];
  const PairAngles angles[] = {{args.rotations, position, rope_vector},
                               {args.rotations, position, kRopeLanes + rope_vector}};
  const Floats scales[] = {load_floats(args.latent_norm.scale + lane * kVectorSize),
                           load_floats(args.latent_norm.scale + (kWarpSize + lane) * kVectorSize)};
  wait_for_predecessor();
  if (slot == kNoCacheSlot) return;

  Floats latent[2];
  Floats rope[2];
  float squares = 0;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    latent[half] = unpack<T>(source[half * kWarpSize + threadIdx.x]);
    rope[half] =
        angles[half].turn(unpack<T>(source[2 * kWarpSize + half * kRopeLanes + rope_vector]));
    squares = add_squares(latent[half], squares);
  }
  const float factor = rsqrtf(sum_lanes(squares) / kSplitHead + args.latent_norm.epsilon);
  bool is_sound = true;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    latent[half] = scaled(latent[half], factor, scales[half]);
    is_sound &= is_finite<T>(pack<T>(latent[half])) && is_finite<T>(pack<T>(rope[half]));
  }
  const bool is_faulty = __any_sync(kAllLanes, !is_sound);
  write_halves<T, HeadLayout<kSplitHead, kIsFp8>>(args, args.cache.values, slot, threadIdx.x,
                                                  latent, is_faulty, 0);
  if (lane >= kRopeLanes) return;
  write_halves<T, HeadLayout<kLatentRope, kIsFp8>>(args, args.cache.keys, slot, rope_vector, rope,
                                                   is_faulty, kFaultyCodes);
}

}  // namespace

void launch_latent_cache(const Queue& queue, const LatentCacheArgs& args) {
  with_element(args.compressed.type, [&]<typename T>() {
    launch(queue,
           args.cache.type == DType::kFloat8 ? latent_cache<T, true> : latent_cache<T, false>,
           {static_cast<unsigned>(args.step.rows), 2 * kWarpSize}, args);
  });
}

}  // namespace sailfin::cuda
