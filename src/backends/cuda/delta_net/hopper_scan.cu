// chunk_scan.cuh on wgmma. Each of two warpgroups has 64 value dims.

#include "backends/cuda/delta_net/chunk_scan.cuh"
#include "backends/cuda/ptx/wgmma.cuh"

namespace sailfin::cuda {
namespace delta {
namespace {

template <typename T>
struct WarpgroupProducts {
  static constexpr int kStages = 3;
  static constexpr bool kHasHelpers = true;

  static __device__ __forceinline__ void publish_copies() { fence_async_proxy(); }

  template <Summed kSummed, int kSums, int kSteps>
  static __device__ __forceinline__ void multiply(float (&sums)[kSums], Operand (&left)[kSteps],
                                                  SharedAddress tile, int first_step,
                                                  bool accumulates) {
    constexpr bool kSumsRows = kSummed == Summed::kRows;
    const std::uint64_t start =
        describe_operand(tile, Tile::kOctetBytes, kSumsRows ? Tile::kAtomBytes : 16);
#pragma unroll
    for (Operand& operand : left) pin_registers(operand);
    pin_registers(sums);
    begin_products();
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      const int step = first_step + i;
      const int offset =
          kSumsRows ? 2 * step * Tile::kOctetBytes : step / 4 * Tile::kAtomBytes + step % 4 * 32;
      wgmma<T, kSumsRows>(sums, left[i], advance_operand(start, offset), accumulates || i > 0);
    }
    commit_products();
  }

  template <int kPending>
  static __device__ __forceinline__ void wait() {
    wait_for_products<kPending>();
  }

  static __device__ __forceinline__ void store_transposed(std::byte* tile, int row,
                                                          const Operand& square) {
    store_matrices_transposed(shared_address(tile) + across_first(row, warp()), square);
  }
};

}  // namespace
}  // namespace delta

void launch_hopper_scan(const Queue& queue, const DeltaParams& params) {
  delta::launch_scan<delta::WarpgroupProducts>(queue, params);
}

}  // namespace sailfin::cuda
