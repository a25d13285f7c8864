#pragma once

// How a warp of the skinny GEMM multiplies one item, for each form of weight. A format has
//
//   kOperands    kFp8 stands for block scales too
//   kInputBytes  what an item takes of a token
//   lane_input() where a lane starts to read, from the first token on
//   multiply()   adds the item in `slot` times the input to the sums

#include "backends/cuda/gemm/product.h"
#include "backends/cuda/gemm/sums.cuh"
#include "backends/cuda/gemm/unpack.cuh"
#include "backends/cuda/plans/skinny_plan.h"

namespace sailfin::cuda {

using OctetSums = float[4];

/// Codes that are used as they lie are tiny in bfloat16, and their products would underflow. So the
/// input is multiplied by this.
template <typename T>
inline constexpr float kLift = kIsHalf<T> ? 1 : 0x1p64F;

template <typename T>
__device__ __forceinline__ std::uint32_t lifted(std::uint32_t pair) {
  if constexpr (kIsHalf<T>) return pair;
  const __nv_bfloat162 product =
      __hmul2(reinterpret_cast<const __nv_bfloat162&>(pair), __float2bfloat162_rn(kLift<T>));
  return reinterpret_cast<const std::uint32_t&>(product);
}

/// Vectors `2 * pair` and the next of all rows of a swizzled box.
__device__ __forceinline__ void load_vector_pair(std::uint32_t (&out)[4], SharedAddress box,
                                                 int pair) {
  const unsigned lane = threadIdx.x % kWarpSize;
  const unsigned first = lane % kStripRows * kBoxRowBytes + (lane / kStripRows ^ lane % 8) * 16;
  load_matrices(out, box + (first ^ pair * 32));
}

/// For formats that read the input with load_matrices(), 64 bytes of each token at a time. Lanes
/// past the last token repeat it.
struct MatrixInput {
  static __device__ int lane_input(int tokens, int pitch) {
    const int lane = threadIdx.x % kWarpSize;
    return min(lane % 8, tokens - 1) * pitch + lane / 8 * 16;
  }
};

template <typename T>
struct DenseItems : MatrixInput {
  static constexpr Operands kOperands = Operands::kDense;
  static constexpr int kInputBytes = kBoxRowBytes;

  static __device__ __forceinline__ void multiply(const Product& /*product*/, SharedAddress slot,
                                                  SharedAddress input, OctetSums& sums) {
    std::uint32_t tokens[4];
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      if (step % 2 == 0) load_matrices(tokens, input + step * 32);
      std::uint32_t fragment[4];
      load_vector_pair(fragment, slot, step);
      const int word = step % 2 * 2;
      mma<T>(sums, fragment, tokens[word], tokens[word + 1]);
    }
  }
};

__device__ __forceinline__ float2 block_scales(const Product& product, SharedAddress slot) {
  if (product.operands != Operands::kFp8Blocks) return {1, 1};
  return *static_cast<const float2*>(__cvta_shared_to_generic(slot + kItemBoxBytes));
}

/// FP8 weights and a plain input. A lane has four adjacent columns of each step.
template <typename T>
struct Fp8Items {
  static constexpr Operands kOperands = Operands::kFp8;
  static constexpr int kInputBytes = 2 * kChunkColumns;

  static __device__ int lane_input(int tokens, int pitch) {
    const int lane = threadIdx.x % kWarpSize;
    return min(lane / 4, tokens - 1) * pitch + lane % 4 * 8;
  }

  static __device__ __forceinline__ void multiply(const Product& product, SharedAddress slot,
                                                  SharedAddress input, OctetSums& sums) {
    constexpr float kUnit = kWidenedUnit<T> / kLift<T>;
    const float2 scales = block_scales(product, slot);
    OctetSums part = {};
    std::uint32_t codes[4];
#pragma unroll
    for (int step = 0; step < kChunkSteps; ++step) {
      if (step % 2 == 0) load_vector_pair(codes, slot, step / 2);
      const uint2 tokens = *static_cast<const uint2*>(__cvta_shared_to_generic(input + step * 32));
      std::uint32_t fragment[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        fragment[i] = widen_bytes<T>(codes[step % 2 * 2 + i % 2], i / 2 * 2, i / 2 * 2 + 1);
      mma<T>(part, fragment, lifted<T>(tokens.x), lifted<T>(tokens.y));
    }
    add_scaled(sums, part, {scales.x * kUnit, scales.y * kUnit});
  }
};

/// Both in FP8, which float16 holds whatever the model's type is.
struct Fp8PairItems : MatrixInput {
  static constexpr Operands kOperands = Operands::kFp8;
  static constexpr int kInputBytes = kChunkColumns;

  static __device__ __forceinline__ void multiply(const Product& product, SharedAddress slot,
                                                  SharedAddress input, OctetSums& sums) {
    const float2 scales = block_scales(product, slot);
    OctetSums part = {};
    std::uint32_t codes[4];
    std::uint32_t tokens[4];
#pragma unroll
    for (int step = 0; step < kChunkSteps; ++step) {
      if (step % 2 == 0) load_vector_pair(codes, slot, step / 2);
      if (step % 4 == 0) load_matrices(tokens, input + step * 16);
      std::uint32_t fragment[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) fragment[i] = convert_half(codes[step % 2 * 2 + i % 2], i / 2);
      mma<__half>(part, fragment, convert_half(tokens[step % 4], 0),
                  convert_half(tokens[step % 4], 1));
    }
    add_scaled(sums, part, scales);
  }
};

template <typename T, Coding kCodes>
struct UnpackedItems : MatrixInput {
  static constexpr Operands kOperands = Operands::kMixed;
  static constexpr Coding kCoding = kCodes;
  static constexpr int kInputBytes = 2 * kChunkColumns;

  static __device__ __forceinline__ void multiply(const Product& product, SharedAddress slot,
                                                  SharedAddress input, OctetSums& sums) {
    Unpacker<T, kCoding> unpacker;
    std::uint32_t tokens[4];
#pragma unroll
    for (int step = 0; step < kChunkSteps; ++step) {
      if (step % 2 == 0) load_matrices(tokens, input + step * 32);
      std::uint32_t fragment[4];
      unpacker.unpack(product.layout, slot, step, fragment);
      const int word = step % 2 * 2;
      mma<T>(sums, fragment, tokens[word], tokens[word + 1]);
    }
  }
};

/// For runs of at least four steps. The tensor cores take the bare codes and the zero points, and
/// the scales apply to their sums, which saves a third of the instructions.
template <typename T>
struct Int4Items : MatrixInput {
  static constexpr Operands kOperands = Operands::kMixed;
  static constexpr Coding kCoding = Coding::kInt4;
  static constexpr int kInputBytes = 2 * kChunkColumns;
  static constexpr int kRunSteps = 4;

  static __device__ __forceinline__ void multiply(const Product& product, SharedAddress slot,
                                                  SharedAddress input, OctetSums& sums) {
    const MixedLayout& layout = product.layout;
#pragma unroll
    for (int first = 0; first < kChunkSteps; first += kRunSteps) {
      const uint4 codes = load_record_codes(slot, first / kRunSteps);
      const SharedAddress own = record_scales(layout, slot, first);
      const float2 scales = unpack<T>(load_shared_word(own));
      const std::uint32_t negated =
          kBothSigns | (layout.has_zero_points ? load_shared_word(own + kScalesBytes)
                                               : usual_zero_points(kCoding));
      const std::uint32_t low = __byte_perm(negated, 0, 0x1010);
      const std::uint32_t high = __byte_perm(negated, 0, 0x3232);
      const std::uint32_t words[] = {codes.x, codes.y, codes.z, codes.w};
      OctetSums part = {};
      std::uint32_t tokens[4];
#pragma unroll
      for (int step = 0; step < kRunSteps; ++step) {
        if (step % 2 == 0) load_matrices(tokens, input + (first + step) * 32);
        const int word = step % 2 * 2;
        const uint2 pair = {lifted<T>(tokens[word]), lifted<T>(tokens[word + 1])};
        std::uint32_t fragment[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) fragment[i] = extract_pair<T, kCoding>(words[step], i);
        mma<T>(part, {low, high, low, high}, pair.x, pair.y);
        mma<T>(part, fragment, pair.x, pair.y);
      }
      add_scaled(sums, part, {scales.x / kLift<T>, scales.y / kLift<T>});
    }
  }
};

}  // namespace sailfin::cuda
