#pragma once

// What the kernels of Gated DeltaNet share: where a head's inputs and state lie, and its gates.
//
// A warp holds a band of a head's matrix transposed, as the sums of a tensor core (ptx/wgmma.cuh).
// Band w has value dims 16 w to 16 w + 15 as its rows, and the key dims are the columns. In a state
// it lies as [band][four sums][lane], so it moves between registers and memory in whole vectors.

#include <cstddef>
#include <cstdint>

#include "backends/cuda/delta_net/delta_net.h"
#include "backends/cuda/ptx/ampere.cuh"
#include "backends/cuda/ptx/hopper.cuh"

namespace sailfin::cuda::delta {

inline constexpr int kMatrixWarps = kDeltaDim / 16;
inline constexpr int kMatrixThreads = kMatrixWarps * kWarpSize;
using HeadMatrix = float[kDeltaDim / 2];

/// The rows before its own that a convolution reads.
inline constexpr int kTailRows = kDeltaTaps - 1;
enum Part { kQuery, kKey, kValue, kParts };
inline constexpr int kPartVectors = kDeltaDim / kVectorSize;
/// The last vector of a logged row starts with b and a.
inline constexpr int kLogRowVectors = kParts * kPartVectors + 1;

__device__ __forceinline__ int lane() { return threadIdx.x % kWarpSize; }
__device__ __forceinline__ int warp() { return threadIdx.x / kWarpSize; }

struct StatePlan {
  __device__ explicit StatePlan(const std::byte* plan)
      : header(*reinterpret_cast<const StatePlanHeader*>(plan)),
        spans(reinterpret_cast<const StateSpan*>(plan + sizeof(StatePlanHeader))) {}

  __device__ ChunkName chunk(int index) const {
    return reinterpret_cast<const ChunkName*>(spans + header.spans)[index];
  }

  StatePlanHeader header;
  const StateSpan* spans;
};

/// Where a value head finds its inputs in the step.
template <typename T>
struct HeadInputs {
  __device__ HeadInputs(const DeltaParams& params, int value_head)
      : args(params.args), head(value_head), key_head(params.by_group.into(head)) {}

  __device__ int first_channel(int part) const {
    return (part * args.shape.key_heads + (part == kValue ? head : key_head)) * kDeltaDim;
  }
  __device__ const T* channels(std::int64_t row, int part) const {
    return static_cast<const T*>(args.qkvz.data) + row * args.qkvz.columns + first_channel(part);
  }
  __device__ const T* z(std::int64_t row) const {
    return channels(row, kValue) + args.shape.value_heads * kDeltaDim;
  }
  __device__ std::uint32_t b_and_a(std::int64_t row) const {
    const auto* b = static_cast<const std::uint16_t*>(args.ba.data) + row * args.ba.columns +
                    args.first_ba_column + head;
    return b[0] | std::uint32_t{b[args.shape.value_heads]} << 16;
  }
  __device__ T* output(std::int64_t row) const {
    return static_cast<T*>(args.output.data) + row * args.output.columns + head * kDeltaDim;
  }

  const DeltaNetArgs& args;
  int head;
  int key_head;
};

/// A value head's part of one state.
class HeadState {
 public:
  __device__ HeadState(const DeltaParams& params, std::int32_t name, int head)
      : params_(params), pages_(params.args.state_pages + name), head_(head) {}

  /// The bytes from `offset` of the matrix on, up to the next multiple of kRunBytes.
  __device__ std::byte* matrix_at(int offset) const {
    return at(params_.layout.matrix_of(head_) + offset);
  }
  __device__ std::byte* log_at(int offset) const {
    return at(params_.layout.log_of(head_) + offset);
  }
  /// The tokens that the matrix has taken in.
  __device__ std::int32_t& length() const { return *reinterpret_cast<std::int32_t*>(log_at(0)); }
  /// `vector` counts through the rows of the log, from the first of the tail.
  __device__ uint4& logged(int vector) const {
    return *reinterpret_cast<uint4*>(log_at(DeltaNetLayout::kHeaderBytes + vector * 16));
  }

  __device__ __forceinline__ void load(HeadMatrix& matrix, int band) const {
    for_each_vector(band, [&](int i, const float4* vector) {
      const float4 four = __ldcs(vector);
      matrix[i] = four.x;
      matrix[i + 1] = four.y;
      matrix[i + 2] = four.z;
      matrix[i + 3] = four.w;
    });
  }

  __device__ __forceinline__ void store(const HeadMatrix& matrix, int band, int tokens) const {
    for_each_vector(band, [&](int i, float4* vector) {
      __stcs(vector, float4{matrix[i], matrix[i + 1], matrix[i + 2], matrix[i + 3]});
    });
    if (threadIdx.x == 0) length() = tokens;
  }

  /// Into L2, by one warp.
  __device__ __forceinline__ void prefetch([[maybe_unused]] int band) const {
#if __CUDA_ARCH__ >= 900
    if (lane() < kRuns) prefetch_to_l2(matrix_at((band * kRuns + lane()) * kRunBytes), kRunBytes);
#endif
  }

 private:
  static constexpr int kRunBytes = StateMemory::kAlignment;
  /// Of a band.
  static constexpr int kRuns = sizeof(HeadMatrix) * kWarpSize / kRunBytes;

  /// StateMemory::at, in a quarter of the instructions.
  __device__ std::byte* at(std::uint32_t offset) const {
    const StateMemory& memory = params_.args.states;
    const std::uint32_t byte = static_cast<std::uint32_t>(memory.first_byte) + offset;
    const std::uint32_t cell = byte >> memory.cell_bits;
    const std::uint32_t page = params_.by_planes.into(cell);
    return memory.base + (cell - page * memory.planes) * memory.plane_stride +
           static_cast<std::uint32_t>(__ldg(pages_ + page)) * memory.page_stride +
           (byte - (cell << memory.cell_bits));
  }

  template <typename Visit>
  __device__ __forceinline__ void for_each_vector(int band, const Visit& visit) const {
    constexpr int kRunVectors = kRunBytes / sizeof(float4) / kWarpSize;
    float4* runs[kRuns];
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      runs[run] = reinterpret_cast<float4*>(matrix_at((band * kRuns + run) * kRunBytes)) + lane();
    }
#pragma unroll
    for (int i = 0; i < kRuns * kRunVectors; ++i) {
      const int vector = i % kRunVectors * kWarpSize;
      visit(4 * i, &runs[i / kRunVectors][vector]);
    }
  }

  const DeltaParams& params_;
  const std::int32_t* pages_;
  int head_;
};

__device__ __forceinline__ void fill(HeadMatrix& matrix, float value) {
#pragma unroll
  for (float& sum : matrix) sum = value;
}

/// One channel of a row, after the convolution and SiLU. The last input is the row's own.
__device__ __forceinline__ float convolve(const float4& taps, float first, float second,
                                          float third, float own) {
  const float sum = fmaf(taps.w, own, fmaf(taps.z, third, fmaf(taps.y, second, taps.x * first)));
  return sum * fast_sigmoid(sum);
}

/// What gives a query or key a length of one.
__device__ __forceinline__ float unit_factor(float squares) {
  return fast_rsqrt(squares + DeltaNetArgs::kLengthEpsilon);
}

struct RowGates {
  float beta;
  float log2_decay;
};

class HeadGates {
 public:
  __device__ HeadGates(const DeltaNetArgs& args, int head)
      : a_log_(args.a_log[head]), dt_bias_(args.dt_bias[head]) {}

  template <typename T>
  __device__ __forceinline__ RowGates of(std::uint32_t b_and_a) const {
    const float2 raw = unpack<T>(b_and_a);
    const float step = raw.y + dt_bias_;
    const float softplus = fmaxf(step, 0) + log1pf(fast_exp2(-fabsf(step) * kLog2E));
    return {fast_sigmoid(raw.x), -fast_exp2(a_log_ * kLog2E) * softplus * kLog2E};
  }

 private:
  float a_log_;
  float dt_bias_;
};

/// Of the norm of a head's output, given the sum of its squares. Queries lack their division by
/// sqrt(kDeltaDim), which only the norm's epsilon can tell.
__device__ __forceinline__ float norm_factor(const DeltaNetArgs& args, float squares) {
  return fast_rsqrt(fmaf(squares, 1.0F / kDeltaDim, args.norm.epsilon * kDeltaDim));
}

__device__ __forceinline__ float output_gate(const DeltaNetArgs& args, float z) {
  return fast_sigmoid(z) * (args.has_sigmoid_gate ? 1 : z);
}

}  // namespace sailfin::cuda::delta
