#pragma once

// The input of a grouped product, straight from the tokens' rows. Tensor copies cannot gather, so
// warps do: eight lanes take a row of a box, and the warps take turns every 32 rows.

#include "backends/cuda/gemm/hopper_ring.cuh"

namespace sailfin::cuda {

/// In place of load_inputs, for all of gathering warp number `warp`.
template <Operands kOperands, int kTokens>
__device__ __forceinline__ void gather_inputs(const BlockSchedule& schedule,
                                              const GemmMemory& memory, int warp) {
  constexpr int kCopies = kInputCopies<kOperands>;
  constexpr int kWarps = gathering_warps(kTokens);
  constexpr int kRowLanes = kBoxRowBytes / 16;
  constexpr int kRowsAtOnce = kWarpSize / kRowLanes;
  constexpr int kTurnRows = std::min(kTokens, kWarpSize);
  constexpr int kSteps = ceil_div(kTokens, kTurnRows * kWarps) * kTurnRows / kRowsAtOnce;
  const auto row_at = [](int step) {
    return step * kRowsAtOnce / kTurnRows * kTurnRows * kWarps + step * kRowsAtOnce % kTurnRows;
  };
  const Product& product = memory.params.product;
  const int lane = threadIdx.x % kWarpSize;
  const int own_row = warp * kTurnRows + lane / kRowLanes;
  const int own_offset = own_row * kBoxRowBytes + (lane % kRowLanes ^ lane / kRowLanes) * 16;
  const unsigned row_vectors = product.input.columns / kVectorSize;
  int until_release = stages_until_release(memory.params.plan, schedule);
  unsigned sources[kSteps];
  wait_for_predecessor();
  const auto fill = [&](const TileCorner& corner, int first, int boxes, int stage) {
    if (until_release-- == 0) release_successor();
    const int rows = corner.tokens() - own_row;
    if (first == 0) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const int place = corner.token + own_row + row_at(step);
        sources[step] = row_at(step) < rows ? product.grouping.sources[place] : 0;
      }
    }
    SharedAddress target = memory.input(stage) + own_offset;
#pragma unroll 1
    for (int copy = kCopies * first; copy < kCopies * (first + boxes); ++copy) {
      const unsigned vector = copy * kRowLanes + lane % kRowLanes;
      const bool is_real = vector < row_vectors;
      const uint4* column = static_cast<const uint4*>(product.input.data) + (is_real ? vector : 0);
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        if (row_at(step) >= rows) continue;
        copy_async((target ^ row_at(step) % 8 * 16) + row_at(step) * kBoxRowBytes,
                   column + std::uint64_t{sources[step]} * row_vectors, is_real);
      }
      target += kTokens * kBoxRowBytes;
    }
    expect_copies(memory.full(stage));
    __syncwarp();
    if (lane == 0) arrive(memory.full(stage));
  };
  for_empty_stages<Walker::kWarp>(schedule, memory, fill);
  release_successor();
  commit_copies();
  wait_for_copies<0>();
}

}  // namespace sailfin::cuda
