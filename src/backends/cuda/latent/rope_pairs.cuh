#pragma once

#include "backends/cuda/plans/attention_plan.h"
#include "backends/cuda/ptx/element.cuh"

namespace sailfin::cuda {

/// The angles of one vector of a RoPE key or query, in which neighbours turn together.
class PairAngles {
 public:
  __device__ __forceinline__ PairAngles(const float* rotations, int position, int vector) {
    const auto* angles =
        reinterpret_cast<const float4*>(rotations + std::int64_t{position} * kLatentRope);
    cosines_ = angles[vector];
    sines_ = angles[kLatentRope / kVectorSize + vector];
  }

  __device__ __forceinline__ Floats turn(const Floats& old) const {
    const float cosines[] = {cosines_.x, cosines_.y, cosines_.z, cosines_.w};
    const float sines[] = {sines_.x, sines_.y, sines_.z, sines_.w};
    Floats turned;
#pragma unroll
    for (int i = 0; i < kVectorSize; i += 2) {
      turned.at[i] = old.at[i] * cosines[i / 2] - old.at[i + 1] * sines[i / 2];
      turned.at[i + 1] = old.at[i] * sines[i / 2] + old.at[i + 1] * cosines[i / 2];
    }
    return turned;
  }

 private:
  float4 cosines_;
  float4 sines_;
};

}  // namespace sailfin::cuda
