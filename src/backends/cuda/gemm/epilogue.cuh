#pragma once

// From a warp's sums to the output. The sums are transposed (wgmma.cuh): their 16 rows are
// rows of the weight, and each four sums of a thread belong to one octet of tokens.

#include "backends/cuda/gemm/gating.cuh"
#include "backends/cuda/gemm/sums.cuh"
#include "backends/cuda/gemm/tile.cuh"
#include "backends/cuda/ptx/fp8.cuh"

namespace sailfin::cuda {

/// Without kMayRound, GemmOutput::fixed_scales must be null.
template <typename T, bool kMayRound = true>
class Epilogue {
 public:
  /// For the warp whose sums start at `warp_row` of the weight, in a tile that ends at `end_row`.
  __device__ Epilogue(const GemmOutput& output, int warp_row, int end_row, const TileCorner& corner)
      : output_(output),
        warp_row_(warp_row),
        end_row_(min(end_row, output.rows)),
        first_token_(corner.token),
        end_token_(corner.end_token) {
    if (kMayRound && output.fixed_scales != nullptr)
      fixed_scale_ = output.fixed_scales[corner.expert];
    if (output.bias == nullptr) return;
    const int row = warp_row + lane() / 4;
    const float* const bias = output.bias + std::int64_t{corner.expert} * output.rows;
    if (row < end_row_) low_bias_ = bias[row];
    if (row + 8 < end_row_) high_bias_ = bias[row + 8];
  }

  __device__ bool has_octet(int octet) const { return first_token_ + 8 * octet < end_token_; }

  /// Straight from registers, in runs of 16 or 32 bytes. The whole warp must call it.
  __device__ __forceinline__ void store_octet(int octet, const float* four) const {
    if (output_.kind == OutputKind::kFloat32) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int token = first_token_ + 8 * octet + lane() % 4 * 2 + i % 2;
        const int row = warp_row_ + lane() / 4 + i / 2 * 8;
        if (token >= end_token_ || row >= end_row_) continue;
        static_cast<float*>(output_.data)[token * output_.width + row] = four[i];
      }
      return;
    }
    if (warp_row_ >= end_row_) return;
    const auto store = [&](int token, int column, std::uint32_t pair) {
      if (fixed_scale_ == 0) {
        *reinterpret_cast<std::uint32_t*>(element(token, column)) = pair;
      } else {
        const float2 values = unpack<T>(pair);
        const float factor = __fdividef(1, fixed_scale_);
        store_codes<std::uint16_t>(token, column,
                                   pack_codes({values.x * factor, values.y * factor}, float2()));
      }
    };
    if (output_.kind == OutputKind::kSwiGlu) {
      write(octet, warp_row_ / 2, gated_pair(four), store);
    } else {
      write(octet, warp_row_, low_pair(four), store);
      write(octet, warp_row_ + 8, high_pair(four), store);
    }
  }

  /// The same for a part of a plain output, which is added to what is there.
  __device__ __forceinline__ void add_octet(int octet, const float* four, bool has_bias) const {
    if (warp_row_ >= end_row_) return;
    const auto add = [&](int token, int column, std::uint32_t pair) {
      add_pair<T>(element(token, column), pair);
    };
    write(octet, warp_row_, has_bias ? low_pair(four) : pack<T>(four[0], four[1]), add);
    write(octet, warp_row_ + 8, has_bias ? high_pair(four) : pack<T>(four[2], four[3]), add);
  }

  /// kStagedTokens tokens from octet `octet` on, through `buffer`, in whole lines. The
  /// whole warpgroup must call it. It alternates between two buffers, so one barrier for each call
  /// is enough.
  template <bool kIsGated>
  __device__ __forceinline__ void store_staged(int octet, const float* sixteen,
                                               SharedAddress buffer, int barrier) const {
    constexpr int kRowsPerColumn = kIsGated ? 2 : 1;
    constexpr int kWarpBytes = 2 * kWarpRows / kRowsPerColumn;
    const SharedAddress row = buffer + lane() * kStagedRowBytes + warp() * kWarpBytes;
    const float* sums = sixteen;
    if constexpr (kIsGated) {
      store_matrices_transposed(row, {gated_pair(sums), gated_pair(sums + 4), gated_pair(sums + 8),
                                      gated_pair(sums + 12)});
    } else {
      store_matrices_transposed(
          row, {low_pair(sums), low_pair(sums + 4), low_pair(sums + 8), low_pair(sums + 12)});
      store_matrices_transposed(row + 16, {high_pair(sums), high_pair(sums + 4),
                                           high_pair(sums + 8), high_pair(sums + 12)});
    }
    sync_named(barrier, kWarpgroupSize);
    constexpr int kRowVectors = 4 * kWarpBytes / 16;
#pragma unroll
    for (int first = 0; first < kStagedTokens * kRowVectors; first += kWarpgroupSize) {
      const int index = first + threadIdx.x % kWarpgroupSize;
      const int token = first_token_ + 8 * octet + index / kRowVectors;
      const int column =
          (warp_row_ - kWarpRows * warp()) / kRowsPerColumn + index % kRowVectors * kVectorSize;
      const uint4 vector =
          load_shared(buffer + index / kRowVectors * kStagedRowBytes + index % kRowVectors * 16);
      if (token >= end_token_ || column * kRowsPerColumn >= end_row_) continue;
      if (kIsGated && fixed_scale_ != 0) {
        store_codes(token, column, pack_codes(unpack<T>(vector), __fdividef(1, fixed_scale_)));
      } else {
        *reinterpret_cast<uint4*>(element(token, column)) = vector;
      }
    }
  }

 private:
  static __device__ int lane() { return threadIdx.x % kWarpSize; }
  static __device__ int warp() { return threadIdx.x % kWarpgroupSize / kWarpSize; }
  __device__ T* element(int token, int column) const {
    return static_cast<T*>(output_.data) + token * output_.width + column;
  }

  template <typename Codes>
  __device__ __forceinline__ void store_codes(int token, int column, Codes codes) const {
    *reinterpret_cast<Codes*>(static_cast<std::byte*>(output_.data) + token * output_.width +
                              column) = codes;
    if (column == 0) output_.token_scales[token] = fixed_scale_;
  }

  template <typename Write>
  __device__ __forceinline__ void write(int octet, int first_column, std::uint32_t pair,
                                        const Write& write_pair) const {
    pair = transpose_matrix(pair);
    const int token = first_token_ + 8 * octet + lane() / 4;
    const int column = first_column + lane() % 4 * 2;
    if (token < end_token_ && column < output_.width) write_pair(token, column, pair);
  }

  __device__ std::uint32_t low_pair(const float* four) const {
    return pack<T>(four[0] + low_bias_, four[1] + low_bias_);
  }
  __device__ std::uint32_t high_pair(const float* four) const {
    return pack<T>(four[2] + high_bias_, four[3] + high_bias_);
  }
  __device__ std::uint32_t gated_pair(const float* four) const {
    return pack<T>(swiglu(output_.gating, four[0] + low_bias_, four[2] + high_bias_),
                   swiglu(output_.gating, four[1] + low_bias_, four[3] + high_bias_));
  }

  const GemmOutput& output_;
  int warp_row_;
  int end_row_;
  int first_token_;
  int end_token_;
  /// Zero unless the output is rounded to FP8.
  float fixed_scale_ = 0;
  float low_bias_ = 0;
  float high_bias_ = 0;
};

}  // namespace sailfin::cuda
