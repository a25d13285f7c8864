#pragma once

// A GEMM for each head, on mma.sync. A block keeps a tile of one head's weight in shared memory,
// which it loads before it waits. Each warp takes a few rows at a time, straight from global
// memory.
//
// A sum may take its terms in any order that both operands share. So of each chunk of 32 terms,
// lane t of a quad takes the eight from 8 t on: one vector of either operand, for two products.
// That order is the same in any launch, so a row's bits depend on no other row.
//
// A Job says where the rows come from and go to. See latent_products.cu.

#include "backends/cuda/latent/latent.h"
#include "backends/cuda/ptx/ampere.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/quad.cuh"

namespace sailfin::cuda {

inline constexpr int kProductWarps = 8;
inline constexpr int kProductThreads = kProductWarps * kWarpSize;

struct HeadTiling {
  // Of a head's weight: the terms of a sum, and the sums.
  int depth;
  int outputs;
  /// Whether it is [depth][outputs].
  bool is_transposed;
  int block_columns;
  int warp_columns;
  int warp_rows;
  /// The chunks of a row that are under way at once.
  int ahead;

  constexpr int head_tiles() const { return outputs / block_columns; }
  constexpr int column_warps() const { return block_columns / warp_columns; }
  constexpr int block_rows() const { return kProductWarps / column_warps() * warp_rows; }
  // In shared memory, with the padding that keeps a load's lanes in different banks.
  constexpr int pitch() const { return is_transposed ? 2 * block_columns + 16 : 2 * depth + 64; }
  constexpr int lines() const { return is_transposed ? depth : block_columns; }
  constexpr unsigned shared_bytes() const { return lines() * pitch(); }
};

template <typename T, typename Job>
class HeadProduct {
  static constexpr int kChunk = 32;
  static constexpr int kDepth = Job::kTiling.depth;
  static constexpr int kOutputs = Job::kTiling.outputs;
  static constexpr bool kIsTransposed = Job::kTiling.is_transposed;
  static constexpr int kBlockColumns = Job::kTiling.block_columns;
  static constexpr int kWarpColumns = Job::kTiling.warp_columns;
  static constexpr int kWarpRows = Job::kTiling.warp_rows;
  static constexpr int kAhead = Job::kTiling.ahead;
  static constexpr int kPitch = Job::kTiling.pitch();
  static constexpr int kLines = Job::kTiling.lines();
  static constexpr int kBlockRows = Job::kTiling.block_rows();
  static constexpr int kHeadTiles = kOutputs / kBlockColumns;
  static constexpr int kColumnWarps = kBlockColumns / kWarpColumns;
  /// A lane has one row of every eight.
  static constexpr int kOwnRows = kWarpRows / 8;
  static_assert(kDepth % (kAhead * kChunk) == 0 && kWarpColumns % 32 == 0 && kWarpRows % 16 == 0,
                "a warp takes whole vectors and whole products");

 public:
  __device__ HeadProduct(const LatentParams& params, SharedAddress memory)
      : params_(params),
        memory_(memory),
        head_(blockIdx.x / kHeadTiles % params.heads),
        first_column_(blockIdx.x % kHeadTiles * kBlockColumns),
        warp_column_(threadIdx.x / kWarpSize % kColumnWarps * kWarpColumns) {}

  __device__ __forceinline__ void run() const {
    Job job(params_, head_);
    copy_weights(static_cast<const T*>(Job::weights(params_)) +
                 std::int64_t{params_.first_head + head_} * kDepth * kOutputs);
    const int split = blockIdx.x / kHeadTiles / params_.heads;
    const int own = split * kBlockRows + threadIdx.x / kWarpSize / kColumnWarps * kWarpRows;
    wait_for_copies<0>();
    __syncthreads();
    wait_for_predecessor();
#pragma unroll 1
    for (int row = job.first_row + own; row < job.end_row; row += params_.splits * kBlockRows) {
      multiply(job, row);
    }
  }

 private:
  static __device__ int lane() { return threadIdx.x % kWarpSize; }

  /// The lines of a transposed weight come in the order in which ldmatrix deals them to a quad.
  __device__ __forceinline__ void copy_weights(const T* weight) const {
    constexpr int kVectors = (kIsTransposed ? kBlockColumns : kDepth) / kVectorSize;
#pragma unroll 4
    for (int index = threadIdx.x; index < kLines * kVectors; index += kProductThreads) {
      const int line = index / kVectors;
      const int vector = index % kVectors;
      const int place = kIsTransposed ? line / kChunk * kChunk + line % 8 / 2 * 8 +
                                            line % kChunk / 8 * 2 + line % 2
                                      : line;
      const int first =
          kIsTransposed ? line * kOutputs + first_column_ : (first_column_ + line) * kDepth;
      copy_async(memory_ + place * kPitch + vector * 16,
                 reinterpret_cast<const uint4*>(weight + first) + vector, true);
    }
    commit_copies();
  }

  /// This lane's terms of a chunk, for the warp's columns from `column` on.
  __device__ __forceinline__ uint4 weight_terms(int chunk, int column) const {
    column += warp_column_;
    if constexpr (kIsTransposed) {
      std::uint32_t pairs[4];
      load_matrices_transposed(pairs, memory_ + (chunk * kChunk + lane()) * kPitch + 2 * column);
      return {pairs[0], pairs[1], pairs[2], pairs[3]};
    } else {
      return load_shared(memory_ + (column + lane() / 4) * kPitch + (4 * chunk + lane() % 4) * 16);
    }
  }

  __device__ __forceinline__ void multiply(Job& job, int first_row) const {
    typename Job::Row rows[kOwnRows];
    uint4 loaded[kAhead][kOwnRows];
    const auto vector_of = [](int chunk) { return 4 * chunk + lane() % 4; };
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      rows[i] = job.row(first_row + 8 * i + lane() / 4);
#pragma unroll
      for (int chunk = 0; chunk < kAhead; ++chunk)
        loaded[chunk][i] = Job::load(rows[i], vector_of(chunk));
    }
    float sums[kOwnRows / 2][kWarpColumns / 8][4] = {};
#pragma unroll 1
    for (int first = 0; first < kDepth / kChunk; first += kAhead) {
#pragma unroll
      for (int place = 0; place < kAhead; ++place) {
        const int chunk = first + place;
        uint4 terms[kOwnRows];
#pragma unroll
        for (int i = 0; i < kOwnRows; ++i) {
          terms[i] = Job::terms_of(loaded[place][i], vector_of(chunk));
          if (chunk + kAhead < kDepth / kChunk) {
            loaded[place][i] = Job::load(rows[i], vector_of(chunk + kAhead));
          }
        }
#pragma unroll
        for (int column = 0; column < kWarpColumns; column += 8) {
          const uint4 weights = weight_terms(chunk, column);
#pragma unroll
          for (int i = 0; i < kOwnRows; i += 2) {
            const uint4& low = terms[i];
            const uint4& high = terms[i + 1];
            mma<T>(sums[i / 2][column / 8], {low.x, high.x, low.y, high.y}, weights.x, weights.y);
            mma<T>(sums[i / 2][column / 8], {low.z, high.z, low.w, high.w}, weights.z, weights.w);
          }
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
#pragma unroll
      for (int first = 0; first < kWarpColumns / 8; first += 4) {
        std::uint32_t pairs[4];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const float* four = sums[i / 2][first + j];
          pairs[j] = i % 2 == 0 ? pack<T>(four[0], four[1]) : pack<T>(four[2], four[3]);
        }
        const int vector = (first_column_ + warp_column_) / kVectorSize + first + lane() % 4;
        Job::store(rows[i], vector, transpose_in_quad(pairs));
      }
    }
  }

  const LatentParams& params_;
  SharedAddress memory_;
  /// Among those that are worked on.
  int head_;
  int first_column_;
  /// Within the block's.
  int warp_column_;
};

}  // namespace sailfin::cuda
