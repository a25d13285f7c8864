#include "backends/cuda/gemm/hopper_mainloop.cuh"

namespace sailfin::cuda {
namespace {

template <typename T>
struct DenseMultiplier {
  static constexpr Operands kOperands = Operands::kDense;

  template <int kSums>
  static __device__ __forceinline__ void multiply(StageReader& reader, const TileCorner& corner,
                                                  int /*warp_row*/, float (&sums)[kSums]) {
    if (2 * kSums >= kWidestTile) clear_sums(sums);
    multiply_in_place<T>(reader, corner, sums);
  }
};

}  // namespace

GemmKernel dense_kernel(DType type, int tile_tokens) {
  return find_kernel<DenseMultiplier, 16, 32, 64, 96, 128, 192, 256, kStretchedTile>(type,
                                                                                     tile_tokens);
}

}  // namespace sailfin::cuda
