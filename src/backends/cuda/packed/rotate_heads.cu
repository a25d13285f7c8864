// Head norms and RoPE in place. A thread takes four values from each half of a head, so the pairs
// that turn together are its own, and a half may start at any multiple of 8 bytes. It keeps its
// angles for several heads of one row.

#include "backends/cuda/packed/packed.h"
#include "backends/cuda/plans/packed_limits.h"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/element.cuh"
#include "core/math.h"

namespace sailfin::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kRun = 4;
constexpr int kHeadThreads = kWidestPackedHead / 2 / kRun;
constexpr int kTeams = kThreads / kHeadThreads;
/// The heads that a team loads at once.
constexpr int kBatch = 4;

struct Run {
  float at[kRun];
};

__device__ __forceinline__ Run load_run(const float* source) {
  const float4 four = *reinterpret_cast<const float4*>(source);
  return {{four.x, four.y, four.z, four.w}};
}

template <typename T>
__device__ __forceinline__ Run unpack_run(const uint2& bits) {
  const float2 a = unpack<T>(bits.x);
  const float2 b = unpack<T>(bits.y);
  return {{a.x, a.y, b.x, b.y}};
}

template <typename T>
__device__ __forceinline__ uint2 pack_run(const Run& run) {
  return {pack<T>(run.at[0], run.at[1]), pack<T>(run.at[2], run.at[3])};
}

template <typename T>
__global__ void __launch_bounds__(kThreads)
    rotate_heads(const __grid_constant__ RotateHeadsArgs args) {
  release_successor();
  wait_for_predecessor();
  const int head_dim = args.heads.head_dim;
  const int half = head_dim / 2;
  const int first_value = args.heads.query_heads + args.heads.kv_heads;
  const int heads = first_value + (args.value_norm.scale != nullptr ? args.heads.kv_heads : 0);
  // Spare threads stay for the norm's shuffles, and add zeros.
  const bool is_spare = threadIdx.x % kHeadThreads * kRun >= half;
  const int element = is_spare ? 0 : threadIdx.x % kHeadThreads * kRun;
  const std::int64_t row = blockIdx.x;
  const std::int64_t position = args.positions != nullptr ? args.positions[row] : row;
  const float* const angles = args.rotations + position * head_dim + element;
  const Run cosines = load_run(angles);
  const Run sines = load_run(angles + half);
  T* const own = static_cast<T*>(args.qkv.data) + row * args.qkv.columns + element;
  const auto place = [&](int head, int offset) -> uint2& {
    return *reinterpret_cast<uint2*>(own + (head * head_dim + offset));
  };

  for (int first = 0; first < heads; first += kBatch * kTeams) {
    const auto head_of = [&](int i) -> int {
      return first + i * kTeams + threadIdx.x / kHeadThreads;
    };
    uint2 lows[kBatch] = {};
    uint2 highs[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (is_spare || head_of(i) >= heads) continue;
      lows[i] = place(head_of(i), 0);
      highs[i] = place(head_of(i), half);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int head = head_of(i);
      Run low = unpack_run<T>(lows[i]);
      Run high = unpack_run<T>(highs[i]);
      float squares = 0;
      for (int j = 0; j < kRun; ++j) squares += low.at[j] * low.at[j] + high.at[j] * high.at[j];
      squares = sum_lanes<kHeadThreads>(squares);
      if (is_spare || head >= heads) continue;
      const RmsNorm& norm = head < args.heads.query_heads ? args.query_norm
                            : head < first_value          ? args.key_norm
                                                          : args.value_norm;
      if (norm.scale != nullptr) {
        const float factor = rsqrtf(squares / head_dim + norm.epsilon);
        const Run low_scales = load_run(norm.scale + element);
        const Run high_scales = load_run(norm.scale + half + element);
        for (int j = 0; j < kRun; ++j) {
          low.at[j] *= factor * low_scales.at[j];
          high.at[j] *= factor * high_scales.at[j];
        }
      }
      if (head < first_value) {
        for (int j = 0; j < kRun; ++j) {
          const float x = low.at[j];
          low.at[j] = x * cosines.at[j] - high.at[j] * sines.at[j];
          high.at[j] = x * sines.at[j] + high.at[j] * cosines.at[j];
        }
      }
      place(head, 0) = pack_run<T>(low);
      place(head, half) = pack_run<T>(high);
    }
  }
}

}  // namespace

void launch_rotate_heads(const Queue& queue, const RotateHeadsArgs& args) {
  check_packed_heads(args.qkv.type, args.heads);
  with_element(args.qkv.type, [&]<typename T>() {
    launch(queue, rotate_heads<T>, {static_cast<unsigned>(args.qkv.rows), kThreads}, args);
  });
}

}  // namespace sailfin::cuda
