#pragma once

// A chunk's rows in shared memory, swizzled as the KV cache is, and their products on mma.sync.

#include <cstdint>

#include "backends/cuda/attention/cache_layout.cuh"
#include "backends/cuda/attention/online_softmax.cuh"
#include "backends/cuda/delta_net/delta_head.cuh"

namespace sailfin::cuda::delta {

/// A tile's rows are heads, or a row of T and one of P.
using Tile = HeadLayout<kDeltaDim>;
inline constexpr int kTileBytes = kChunkRows * Tile::kTokenBytes;
static_assert(2 * kChunkRows == kDeltaDim, "T and P make one tile");

// A square has 16 rows and 16 columns. A lane has eight of its sums, or four words of an operand.
inline constexpr int kChunkSquares = kChunkRows / 16;
inline constexpr int kHeadSquares = kDeltaDim / 16;
using Operand = std::uint32_t[4];

/// Of a vector in one of the eight rows from 8 * octet on. Only a part of it needs a register.
template <typename Layout>
__device__ __forceinline__ int offset_in(int octet, unsigned row, int column, unsigned vector) {
  constexpr int kAtomSquares = Layout::kRowVectors / 2;
  return Layout::offset(row, column % kAtomSquares * 2 + vector) + octet * Layout::kOctetBytes +
         column / kAtomSquares * Layout::kAtomBytes;
}

/// The lane's address for the four matrices of a square, in the order of a left operand.
template <typename Layout = Tile>
__device__ __forceinline__ int down_first(int row, int column) {
  return offset_in<Layout>(2 * row, lane() % 16, column, lane() / 16);
}

/// The same in the order of a left operand that is the square's transpose.
template <typename Layout = Tile>
__device__ __forceinline__ int across_first(int row, int column) {
  return offset_in<Layout>(2 * row, lane() / 16 * 8 + lane() % 8, column, lane() / 8 % 2);
}

template <typename T>
__device__ __forceinline__ void multiply_square(float* sums, const Operand& left,
                                                const Operand& right) {
  mma<T>(sums, left, right[0], right[1]);
  mma<T>(sums + 4, left, right[2], right[3]);
}

// Where a lane's sum lies in its square.
__device__ __forceinline__ int row_of_sum(int sum) { return lane() / 4 + 8 * half_of(sum); }
__device__ __forceinline__ int column_of_sum(int sum) {
  return sum / 4 * 8 + lane() % 4 * 2 + sum % 2;
}

/// Rounds a square's sums to T, and stores them in a tile.
template <typename T, typename Layout = Tile>
__device__ __forceinline__ void store_square(std::byte* tile, int row, int column,
                                             const float (&sums)[8]) {
#pragma unroll
  for (int i = 0; i < 8; i += 2) {
    const int offset = offset_in<Layout>(2 * row + half_of(i), lane() / 4, column, i / 4);
    reinterpret_cast<std::uint32_t*>(tile + offset)[lane() % 4] = pack<T>(sums[i], sums[i + 1]);
  }
}

/// A row of the step in one of ChunkScratch's arrays.
template <int kRowBytes>
__device__ __forceinline__ uint4* scratch_row(const DeltaParams& params, std::byte* array, int head,
                                              int row) {
  return reinterpret_cast<uint4*>(array +
                                  (std::int64_t{head} * params.args.step.rows + row) * kRowBytes);
}

}  // namespace sailfin::cuda::delta
