#pragma once

// X = (I + A)^-1, for a chunk's strictly lower triangular A. Each of four warps has one row of
// squares. It inverts its square on the diagonal by substitution in float32, and then goes left:
//
//   X[i][j] = -(X[i][j + 1] A[j + 1][j] + ... + X[i][i] A[i][j]) X[j][j]
//
// No value of A or X exceeds one, so these products take float16 whatever the model's type.

#include "backends/cuda/delta_net/chunk_tiles.cuh"

namespace sailfin::cuda::delta {

class ChunkInverse {
 public:
  /// Of the squares of A below the diagonal, and those of X on it.
  using Layout = HeadLayout<kChunkRows>;
  static constexpr int kBytes = kChunkRows * Layout::kTokenBytes;
  /// Padded, so that the rows of a warp's sums fall on different banks.
  using Diagonal = float[16][24];

  /// `squares` is the block's and `diagonal` the warp's, whose row of squares is `row`.
  __device__ ChunkInverse(std::byte* squares, Diagonal& diagonal, int row)
      : squares_(squares), diagonal_(diagonal), row_(row) {}

  /// For each of the warp's squares of A. The block must sync between these and solve().
  __device__ __forceinline__ void put(int column, const float (&sums)[8]) const {
    if (column != row_) return store_square<__half, Layout>(squares_, row_, column, sums);
#pragma unroll
    for (int i = 0; i < 8; i += 2) {
      *reinterpret_cast<float2*>(&diagonal_[row_of_sum(i)][column_of_sum(i)]) = {sums[i],
                                                                                 sums[i + 1]};
    }
  }

  /// After the last put(). A lane finds one row.
  __device__ __forceinline__ void invert_diagonal() const {
    __syncwarp();
    const int own_row = recomputed(lane() % 16);
    float x[16];
#pragma unroll
    for (int i = 0; i < 16; ++i) x[i] = i == own_row ? 1 : 0;
#pragma unroll
    for (int known = 15; known > 0; --known) {
#pragma unroll
      for (int first = 0; first < known; first += 4) {
        const float4 four = *reinterpret_cast<const float4*>(&diagonal_[known][first]);
        const float a[] = {four.x, four.y, four.z, four.w};
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if (first + i < known) x[first + i] = fmaf(-x[known], a[i], x[first + i]);
        }
      }
    }
    Floats own;
#pragma unroll
    for (int i = 0; i < kVectorSize; ++i) own.at[i] = lane() < 16 ? x[i] : x[kVectorSize + i];
    store_shared(shared_address(squares_) + down_first<Layout>(row_, row_), pack<__half>(own));
  }

  /// Calls `take(column, sums)` with each of the warp's squares of X, those of zeros too.
  template <typename Take>
  __device__ __forceinline__ void solve(const Take& take) const {
    const SharedAddress squares = shared_address(squares_);
    Operand found[kChunkSquares];
#pragma unroll
    for (int column = kChunkSquares - 1; column >= 0; --column) {
      float sums[8] = {};
      if (column == row_) {
        load_matrices(found[column], squares + down_first<Layout>(column, column));
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const float2 pair = unpack<__half>(found[column][i / 2]);
          sums[i] = i % 2 == 0 ? pair.x : pair.y;
        }
      } else if (column < row_) {
        float inner[8] = {};
        Operand right;
#pragma unroll
        for (int step = column + 1; step < kChunkSquares; ++step) {
          if (step > row_) break;
          load_matrices_transposed(right, squares + down_first<Layout>(step, column));
          multiply_square<__half>(inner, found[step], right);
        }
#pragma unroll
        for (float& sum : inner) sum = -sum;
        pack_weights<__half>(inner, found[column]);
        load_matrices_transposed(right, squares + down_first<Layout>(column, column));
        multiply_square<__half>(sums, found[column], right);
        pack_weights<__half>(sums, found[column]);
      }
      take(column, sums);
    }
  }

 private:
  std::byte* squares_;
  Diagonal& diagonal_;
  int row_;
};

}  // namespace sailfin::cuda::delta
