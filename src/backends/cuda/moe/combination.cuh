#pragma once

#include "backends/cuda/moe/combination.h"
#include "backends/cuda/ptx/element.cuh"

namespace sailfin::cuda {

/// The weighted sum of a token's experts, in the order of its choices. Lane j holds choice j, so
/// whole warps must use it.
class Combiner {
 public:
  /// May come before the wait: the last product has waited for the routes before it released us.
  __device__ Combiner(const Combination& parts, std::int64_t token) : parts_(parts), token_(token) {
    const int lane = threadIdx.x % kWarpSize;
    if (lane >= parts.top_k) return;
    place_ = parts.places[token * parts.top_k + lane];
    if (place_ != kNoPlace) weight_ = parts.weights[token * parts.top_k + lane];
  }

  /// Vectors `first`, `first + step` and so on of the token's row. Those past its end are zero.
  template <typename T, int kVectors>
  __device__ __forceinline__ void sum(int first, int step, uint4 (&vectors)[kVectors]) const {
    constexpr int kChoicesAtOnce = 8;
    const auto load = [&](const void* matrix, std::int64_t row, int i) {
      const int vector = first + i * step;
      if (matrix == nullptr || row == kNoPlace || vector >= parts_.row_vectors) return uint4();
      return __ldcs(static_cast<const uint4*>(matrix) + row * parts_.row_vectors + vector);
    };
    // A choice that would make a trip to memory alone takes the place of absent shared rows.
    const int last = parts_.top_k - 1;
    const bool leads = parts_.shared == nullptr && last % kChoicesAtOnce == 0;
    const int first_row = leads ? __shfl_sync(kAllLanes, place_, last) : shared_row();
    const float first_weight = leads ? __shfl_sync(kAllLanes, weight_, last) : 1;
    Floats sums[kVectors];
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      sums[i] = unpack<T>(load(leads ? parts_.results : parts_.shared, first_row, i));
      for (float& value : sums[i].at) value *= first_weight;
    }
    for (int done = 0; done < (leads ? last : parts_.top_k); done += kChoicesAtOnce) {
      uint4 results[kChoicesAtOnce][kVectors];
#pragma unroll
      for (int choice = 0; choice < kChoicesAtOnce; ++choice) {
        const int place = __shfl_sync(kAllLanes, place_, done + choice);
#pragma unroll
        for (int i = 0; i < kVectors; ++i) results[choice][i] = load(parts_.results, place, i);
      }
#pragma unroll
      for (int choice = 0; choice < kChoicesAtOnce; ++choice) {
        const float weight = __shfl_sync(kAllLanes, weight_, done + choice);
#pragma unroll
        for (int i = 0; i < kVectors; ++i) {
          const Floats values = unpack<T>(results[choice][i]);
          for (int j = 0; j < kVectorSize; ++j) sums[i].at[j] += weight * values.at[j];
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kVectors; ++i) vectors[i] = pack<T>(sums[i]);
  }

 private:
  __device__ int shared_row() const {
    const int row = static_cast<int>(token_) - parts_.first_shared;
    return row >= 0 && row < parts_.shared_tokens ? row : kNoPlace;
  }

  const Combination& parts_;
  std::int64_t token_;
  std::int32_t place_ = kNoPlace;
  float weight_ = 0;
};

}  // namespace sailfin::cuda
