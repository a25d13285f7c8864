#pragma once

// One warp's attention of a few query heads, on mma.sync. Keys and values are the 16-row operand
// and each 8 heads are the columns, which halves the products and the registers for most models:
//
//   scores[key][head]  = keys[key][dim]    * queries[dim][head]
//   output[dim][head] += values[dim][key] * weights[key][head]
//
// Of each four sums, lane l holds rows l / 4 and eight on, for heads 2 (l % 4) and the next.

#include <cmath>
#include <cstdint>

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/attention/cache_operands.cuh"
#include "backends/cuda/attention/online_softmax.cuh"

namespace sailfin::cuda {

/// In shared memory a slot is padded so that a warp writes to every bank.
template <int kDim>
inline constexpr int kSharedSlotFloats = kDim + 4;

template <typename T, int kDim, bool kIsFp8, int kOctets>
class DecodeAttention {
  using Operands = CacheOperands<T, kDim, kIsFp8>;
  using Scaling = CacheScaling<T, kIsFp8>;
  static constexpr int kSteps = Operands::kSteps;
  static constexpr int kLoads = Operands::kLoads;
  /// Weights may grow by this many bits before the sums are rescaled, which few tiles then need.
  static constexpr int kSlackBits = 6;

 public:
  /// Starts to load the `count` heads at `heads`.
  __device__ __forceinline__ DecodeAttention(const LayerCache& cache, const T* heads, int count)
      : scale_(kScoreScale<kDim> * Scaling::score_factor(cache)) {
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      const int head = octet * kOctetQueries + lane() / 4;
      const auto* pairs = reinterpret_cast<const std::uint32_t*>(heads) + head * kDim / 2;
#pragma unroll
      for (int i = 0; i < 2 * kSteps; ++i) {
        octets_[octet].queries[i] = head < count ? pairs[4 * i + lane() % 4] : 0;
      }
    }
  }

  /// Once, before the first tile. It is the first to wait for the queries.
  __device__ __forceinline__ void lift_queries() {
#pragma unroll
    for (Octet& octet : octets_) Scaling::lift_queries(octet.queries);
  }

  /// Takes in a tile, of which the keys from `first` up to `end` are visible.
  __device__ __forceinline__ void attend(SharedAddress keys, SharedAddress values, int first,
                                         int end) {
    // Two chains of sums, because each product waits for the one before.
    float scores[kOctets][2][4] = {};
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      std::uint32_t loaded[4];
      Operands::load_keys(loaded, keys, load);
      for_each_product<true>(loaded, load, [&](const auto& operand, int step, int octet) {
        const std::uint32_t* queries = octets_[octet].queries + 2 * step;
        mma<T>(scores[octet][2 * step / kSteps], operand, queries[0], queries[1]);
      });
    }
    std::uint32_t weights[kOctets][2];
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      float sums[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int key = lane() / 4 + i / 2 * 8;
        sums[i] = key >= first && key < end ? scores[octet][0][i] + scores[octet][1][i] : -INFINITY;
      }
      weigh(octets_[octet], sums, weights[octet]);
    }
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      std::uint32_t loaded[4];
      Operands::load_values(loaded, values, load);
      for_each_product<false>(loaded, load, [&](const auto& operand, int step, int octet) {
        mma<T>(octets_[octet].output[step], operand, weights[octet][0], weights[octet][1]);
      });
    }
  }

  /// Writes the partials of the first `count` heads.
  __device__ __forceinline__ void store(float* partial, int count) const {
#pragma unroll
    for (int i = 0; i < 2 * kOctets; ++i) {
      const Octet& octet = octets_[i / 2];
      const int column = i % 2;
      float total = octet.total[column];
#pragma unroll
      for (int step = 4; step < kWarpSize; step *= 2)
        total += __shfl_xor_sync(kAllLanes, total, step);
      const int head = i / 2 * kOctetQueries + lane() % 4 * 2 + column;
      if (head >= count) continue;
      const int start = head * kSharedSlotFloats<kDim>;
#pragma unroll
      for (int row = 0; row < 2 * kSteps; ++row) {
        partial[start + 8 * row + lane() / 4] = octet.output[row / 2][row % 2 * 2 + column];
      }
      if (lane() < 4) {
        *reinterpret_cast<float2*>(partial + start + kDim) = {octet.origin[column], total};
      }
    }
  }

 private:
  struct Octet {
    std::uint32_t queries[2 * kSteps];
    float output[kSteps][4] = {};
    /// The scaled score whose weight is one.
    float origin[2] = {kLowestScore, kLowestScore};
    /// The sum of this thread's weights.
    float total[2] = {};
  };

  static __device__ int lane() { return threadIdx.x % kWarpSize; }

  /// Calls `multiply(operand, step, octet)` for the steps of 16 dims that a load has brought.
  template <bool kAreKeys, typename Multiply>
  static __device__ __forceinline__ void for_each_product(const std::uint32_t (&loaded)[4],
                                                          int load, const Multiply& multiply) {
#pragma unroll
    for (int part = 0; part < Operands::kParts; ++part) {
      std::uint32_t operand[4];
      Operands::widen(operand, loaded, part, kAreKeys && load == 0 && part == 0);
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) multiply(operand, part * kLoads + load, octet);
    }
  }

  /// Turns scores into the right operand of the product with their values.
  __device__ __forceinline__ void weigh(Octet& octet, float (&scores)[4],
                                        std::uint32_t (&weights)[2]) const {
    float needed[2];
#pragma unroll
    for (int column = 0; column < 2; ++column) {
      needed[column] = fmaxf(scores[column], scores[column + 2]) * scale_ - Scaling::kLiftBits;
    }
    if (__any_sync(kAllLanes, needed[0] > octet.origin[0] + kSlackBits ||
                                  needed[1] > octet.origin[1] + kSlackBits)) {
#pragma unroll
      for (int column = 0; column < 2; ++column) raise_origin(octet, column, needed[column]);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      scores[i] = fast_exp2(fmaf(scores[i], scale_, -octet.origin[i % 2]));
      octet.total[i % 2] += scores[i];
    }
    weights[0] = transpose_matrix(pack<T>(scores[0], scores[1]));
    weights[1] = transpose_matrix(pack<T>(scores[2], scores[3]));
  }

  static __device__ __forceinline__ void raise_origin(Octet& octet, int column, float needed) {
    float next = fmaxf(octet.origin[column], needed);
#pragma unroll
    for (int step = 4; step < kWarpSize; step *= 2) {
      next = fmaxf(next, __shfl_xor_sync(kAllLanes, next, step));
    }
    const float correction = fast_exp2(octet.origin[column] - next);
    octet.origin[column] = next;
    octet.total[column] *= correction;
#pragma unroll
    for (auto& sums : octet.output) {
      sums[column] *= correction;
      sums[column + 2] *= correction;
    }
  }

  float scale_;
  Octet octets_[kOctets];
};

}  // namespace sailfin::cuda
