// chunk_scan.cuh on mma.sync, within the 99 KiB of shared memory that Ada has.

#include "backends/cuda/delta_net/chunk_scan.cuh"

namespace sailfin::cuda {
namespace delta {
namespace {

template <typename T>
struct WarpProducts {
  static constexpr int kStages = 1;
  static constexpr bool kHasHelpers = false;

  static __device__ __forceinline__ void publish_copies() {}

  template <Summed kSummed, int kSums, int kSteps>
  static __device__ __forceinline__ void multiply(float (&sums)[kSums],
                                                  const Operand (&left)[kSteps], SharedAddress tile,
                                                  int first_step, bool accumulates) {
#pragma unroll
    for (float& sum : sums) sum = accumulates ? sum : 0;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int square = kSummed == Summed::kLowerColumns ? step : 0; square < kSums / 8; ++square) {
        Operand right;
        if constexpr (kSummed == Summed::kRows) {
          load_matrices_transposed(right, tile + down_first(first_step + step, square));
        } else {
          load_matrices(right, tile + across_first(square, first_step + step));
        }
        multiply_square<T>(&sums[8 * square], left[step], right);
      }
    }
  }

  template <int kPending>
  static __device__ __forceinline__ void wait() {}

  static __device__ __forceinline__ void store_transposed(std::byte* tile, int row,
                                                          const Operand& square) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int offset = Tile::offset(16 * row + i / 2 * 8 + lane() / 4, 2 * warp() + i % 2);
      reinterpret_cast<std::uint32_t*>(tile + offset)[lane() % 4] = transpose_matrix(square[i]);
    }
  }
};

}  // namespace
}  // namespace delta

void launch_portable_scan(const Queue& queue, const DeltaParams& params) {
  delta::launch_scan<delta::WarpProducts>(queue, params);
}

}  // namespace sailfin::cuda
