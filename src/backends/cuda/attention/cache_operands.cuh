#pragma once

// A tile of the cache as the 16-row operand of a product, in the registers of one warp: 16 keys by
// a step of 16 dims, or a step of 16 dims by 16 values. mma.sync and wgmma lay it out alike.

#include <cstdint>

#include "backends/cuda/attention/fp8_cache.cuh"

namespace sailfin::cuda {

template <typename T, int kDim, bool kIsFp8>
struct CacheOperands {
  using Layout = HeadLayout<kDim, kIsFp8>;
  using Operand = std::uint32_t[4];
  static constexpr int kSteps = kDim / 16;
  static constexpr int kLoads = Layout::kTokenVectors / 2;
  /// A load of codes brings several steps: load + part * kLoads.
  static constexpr int kParts = kSteps / kLoads;

  static __device__ __forceinline__ void load_keys(Operand& loaded, SharedAddress tile, int load) {
    const unsigned lane = threadIdx.x % kWarpSize;
    load_matrices(loaded, tile + Layout::offset(lane % 16, 2 * load + lane / 16));
  }

  /// Lane l gets keys 2 (l % 4) and the next in the first two words, and eight on in the others.
  static __device__ __forceinline__ void load_values(Operand& loaded, SharedAddress tile,
                                                     int load) {
    const unsigned lane = threadIdx.x % kWarpSize;
    load_matrices_transposed(
        loaded, tile + Layout::offset(lane / 16 * 8 + lane % 8, 2 * load + lane / 8 % 2));
  }

  /// The first step of a faulty key gets its NaN back.
  static __device__ __forceinline__ void widen(Operand& operand, const Operand& loaded, int part,
                                               bool starts_keys) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const bool is_nan = starts_keys && i < 2 && loaded[i] == kFaultyCodes;
      operand[i] = kIsFp8 && !is_nan ? widen_codes<T>(loaded[i], part) : loaded[i];
    }
  }
};

}  // namespace sailfin::cuda
